//! SQL writers, from pgbench. They run on the driver's core, which is the load's, and stop by themselves.

use std::{
    io::Write,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use levee::sandbox::postgres_program;

use crate::{lab::Lab, table::Table};

pub struct Writers(Child);

/// A script that changes one row, chosen uniformly.
pub fn update_any_row(table: &Table) -> String {
    format!("\\set id random(1, {})\nUPDATE {} SET stock = stock + 1 WHERE id = :id", table.rows, table.name)
}

impl Writers {
    /// Without a `rate`, they go as fast as they can.
    pub fn start(lab: &Lab, script: &str, clients: usize, rate: Option<u32>, seconds: u32) -> Result<Self> {
        let mut child = Command::new(postgres_program("pgbench")?)
            .args(["--no-vacuum", "--protocol=prepared", "--file=-"])
            .args([format!("--client={clients}"), format!("--time={seconds}")])
            .args(rate.map(|rate| format!("--rate={rate}")))
            .arg(lab.postgres.url())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        // pgbench misreads a script that ends without a semicolon.
        writeln!(child.stdin.take().context("pgbench has no input")?, "{script};")?;
        Ok(Self(child))
    }

    /// Waits for them, and returns their commits a second.
    pub fn finish(self) -> Result<f64> {
        let output = self.0.wait_with_output()?;
        ensure!(output.status.success(), "pgbench failed: {}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout)?;
        let rate = text.split_once("tps = ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        rate.with_context(|| format!("pgbench reported no rate: {text}"))
    }
}
