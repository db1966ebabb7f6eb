"""A client on asyncpg. See schema.sql."""

import asyncio
import sys

import asyncpg


async def main() -> None:
    db = await asyncpg.connect(sys.argv[1])
    await db.execute("SET app.client = 'asyncpg'; SET work_mem = '7MB'")
    await db.execute("PREPARE more AS SELECT NOT EXISTS (SELECT FROM stop)")
    # Unlike the statements in its cache, asyncpg never prepares this one again.
    insert = await db.prepare("INSERT INTO writes (n) VALUES ($1)")
    n = 0
    while await db.fetchval("EXECUTE more"):
        await insert.fetch(n + 1)
        async with db.transaction():
            await insert.fetch(n + 2)
        await db.copy_records_to_table("writes", columns=["n"], records=[(n + 3,)])
        n += 3
        await asyncio.sleep(0.005)
    await db.close()
    print(n)


asyncio.run(main())
