//! Other people's clients, for the tests of the proxy: installing them, and checking our scripts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{command, on_path, root, run, succeeds, target};
use crate::tools;

const JDBC: &str = "/usr/share/java/postgresql.jar";
/// psycopg 3 would be the first choice, but its source package has no tests.
const SUITES: [&str; 2] = ["asyncpg", "psycopg2-binary"];

/// Tells the tests where the drivers are.
pub fn provide(tests: &mut Command) -> Result<()> {
    java()?;
    tests.env("PGKEEL_PYTHON", python()?.join("bin/python")).env("PGKEEL_JDBC", JDBC);
    tests.env("PGKEEL_NODE_MODULES", node_modules()?);
    Ok(())
}

pub fn lint() -> Result<()> {
    let (python, scratch) = (python()?, target().join("drivers"));
    let ruff = |words| command(python.join("bin/ruff"), words);
    run(&mut ruff("format --no-cache --check e2e/drivers"))?;
    run(&mut ruff("check --no-cache --extend-select ANN,B,I,UP e2e/drivers"))?;
    run(command(python.join("bin/mypy"), "--strict e2e/drivers --cache-dir").arg(&scratch))?;
    run(&mut command(node_modules()?.join(".bin/oxlint"), "--deny-warnings e2e/drivers"))?;
    java()?;
    run(command("javac", "-Xlint:all -Werror e2e/drivers/WithJdbc.java -d").arg(&scratch))
}

/// Runs the drivers' own tests, directly and through the proxy.
pub fn suite() -> Result<()> {
    let postgres = tools::postgres()?;
    let suites = installed("driver-suites", &["suites.txt"], |dir| {
        virtual_environment(dir, "suites.txt")?;
        // pip runs psycopg2's setup even to download it, and that looks for pg_config.
        let path = format!("{}:{}", postgres.display(), std::env::var("PATH")?);
        let mut download = command(dir.join("bin/pip"), "download --quiet --no-deps --constraint");
        download.arg(source("suites.txt")).args(["--no-binary", &SUITES.join(",")]).args(SUITES);
        run(download.arg("--dest").arg(dir.join("sources")).env("PATH", path))?;
        for package in fs::read_dir(dir.join("sources"))? {
            let mut tar = command("tar", "--extract --no-same-owner --wildcards */tests --file");
            run(tar.arg(package?.path()).current_dir(dir))?;
        }
        Ok(())
    })?;
    let mut tests = crate::end_to_end("local", 1, &["--ignored", "--nocapture", "suites::"])?;
    run(tests.env("PGKEEL_SUITES", suites))
}

pub fn pgbouncer() -> Result<PathBuf> {
    // Debian puts it where only root's PATH leads.
    let program = on_path("pgbouncer").unwrap_or("/usr/sbin/pgbouncer".into());
    debian("pgbouncer", program.is_file())?;
    Ok(program)
}

pub fn etcd() -> Result<()> {
    debian("etcd-server", on_path("etcd").is_some())
}

/// On the system's own Python, which a user other than root can run.
pub fn patroni() -> Result<PathBuf> {
    const PINS: &str = "patroni.txt";
    let dir = installed("patroni", &[PINS], |dir| environment_of("/usr/bin/python3", dir, PINS))?;
    Ok(dir.join("bin/patroni"))
}

fn python() -> Result<PathBuf> {
    const PINS: &str = "requirements.txt";
    installed("python-drivers", &[PINS], |dir| virtual_environment(dir, PINS))
}

fn virtual_environment(dir: &Path, pins: &str) -> Result<()> {
    environment_of("python3", dir, pins)
}

fn environment_of(python: &str, dir: &Path, pins: &str) -> Result<()> {
    debian("python3-venv", succeeds(command(python, "-c").arg("import ensurepip")))?;
    run(command(python, "-m venv").arg(dir))?;
    let mut pip = command(dir.join("bin/pip"), "install --quiet --disable-pip-version-check -r");
    run(pip.arg(source(pins)))
}

fn node_modules() -> Result<PathBuf> {
    const PINS: [&str; 2] = ["package.json", "package-lock.json"];
    debian("npm", on_path("npm").is_some())?;
    let dir = installed("node-drivers", &PINS, |dir| {
        PINS.iter().try_for_each(|name| fs::copy(source(name), dir.join(name)).map(drop))?;
        run(command("npm", "ci --ignore-scripts --no-audit --no-fund").current_dir(dir))
    })?;
    Ok(dir.join("node_modules"))
}

fn java() -> Result<()> {
    debian("default-jdk-headless", on_path("javac").is_some())?;
    debian("libpostgresql-jdbc-java", Path::new(JDBC).is_file())
}

fn debian(package: &str, is_there: bool) -> Result<()> {
    if is_there { Ok(()) } else { tools::apt(package) }
}

/// A folder of tools, made anew when its `pins` have changed or its installation was cut short.
fn installed(
    name: &str,
    pins: &[&str],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let dir = tools::dir().join(name);
    let wanted: String =
        pins.iter().map(|it| fs::read_to_string(source(it))).collect::<Result<_, _>>()?;
    if !fs::read_to_string(dir.join("pins")).is_ok_and(|it| it == wanted) {
        eprintln!("Installing what e2e/drivers/{} lists into {}", pins[0], dir.display());
        fs::remove_dir_all(&dir).ok();
        fs::create_dir_all(&dir)?;
        install(&dir)?;
        fs::write(dir.join("pins"), wanted)?;
    }
    Ok(dir)
}

fn source(name: &str) -> PathBuf {
    root().join("e2e/drivers").join(name)
}
