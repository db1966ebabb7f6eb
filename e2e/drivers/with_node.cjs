// A client on node-postgres. See schema.sql.

const { setTimeout: sleep } = require("node:timers/promises");
const { Client } = require("pg");

async function main() {
  const db = new Client(process.argv[2]);
  await db.connect();
  await db.query("SELECT set_config('app.client', $1, false)", ["node"]);
  await db.query("SET work_mem = '7MB'");
  await db.query("PREPARE more AS SELECT NOT EXISTS (SELECT FROM stop) AS more");
  let n = 0;
  const insert = (name) =>
    db.query({ name, text: "INSERT INTO writes (n) VALUES ($1)", values: [++n] });
  while ((await db.query("EXECUTE more")).rows[0].more) {
    await insert("insert");
    await db.query("BEGIN");
    await insert("insert");
    await insert();
    await db.query("COMMIT");
    await sleep(5);
  }
  await db.end();
  console.log(n);
}

main();
