//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Shows the command, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// Its standard output. If it fails, the error has that and its standard error.
    fn text(&mut self) -> Result<String>;

    fn json(&mut self) -> Result<serde_json::Value> {
        let text = self.text()?;
        serde_json::from_str(&text).with_context(|| format!("expected JSON, but got: {text}"))
    }
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let line = spell(self);
        eprintln!("$ {line}");
        let status = self.status().with_context(|| format!("cannot start `{line}`"))?;
        ensure!(status.success(), "`{line}` failed ({status})");
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let line = spell(self);
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot start `{line}`"))?;
        ensure!(
            output.status.success(),
            "`{line}` failed:\n{}{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// As the user would type it.
pub fn spell(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| {
        let word = word.to_string_lossy();
        if word.contains(' ') { format!("\"{word}\"") } else { word.into_owned() }
    });
    Vec::from_iter(words).join(" ")
}

pub fn in_root(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(crate::root());
    command
}

pub fn cargo(arguments: &str) -> Command {
    let mut command = in_root(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(arguments.split(' '));
    // `cargo run` sets these for xtask itself. Build scripts that watch them would run again, and
    // rebuild their crates, whenever the user switches between xtask and plain cargo.
    let is_xtasks =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_xtasks)) {
        command.env_remove(name);
    }
    command
}

pub fn mpirun(ranks: usize) -> Command {
    let mut command = Command::new("mpirun");
    command.args(is_root().then_some("--allow-run-as-root"));
    command.args(["--oversubscribe", "-n", &ranks.to_string()]);
    command
}

pub fn is_root() -> bool {
    Command::new("id").arg("-u").text().is_ok_and(|id| id.trim() == "0")
}

pub fn is_on_path(program: &str) -> bool {
    env::var_os("PATH")
        .is_some_and(|path| env::split_paths(&path).any(|dir| dir.join(program).is_file()))
}
