//! The shell's commands for spreadsheets and charts. The work itself is in `threadline-documents`.

mod chart;
mod csv2xlsx;
mod in2csv;
mod input;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;

use async_trait::async_trait;
use bashkit::{BashBuilder, Builtin, BuiltinContext, ExecResult};

/// Adds `in2csv`, `xlsx2csv`, `csv2xlsx` and `chart`.
pub(crate) fn register(builder: BashBuilder) -> BashBuilder {
    builder
        .builtin("in2csv", Box::new(Runner::<in2csv::In2Csv>(PhantomData)))
        .builtin("xlsx2csv", Box::new(Runner::<in2csv::In2Csv>(PhantomData)))
        .builtin("csv2xlsx", Box::new(Runner::<csv2xlsx::Csv2Xlsx>(PhantomData)))
        .builtin("chart", Box::new(Runner::<chart::Chart>(PhantomData)))
}

#[async_trait]
trait Command: clap::Parser + Send + Sync {
    async fn run(self, context: &BuiltinContext<'_>) -> Result<Output, Failure>;
}

struct Output {
    text: String,
    /// These go to stderr, so that they reach the model from inside a pipeline.
    notes: Vec<String>,
}

enum Failure {
    /// The arguments are wrong, so the usage is shown too.
    Usage(String),
    File(String),
}

/// bashkit's own adapter for clap gives stdin only as text, and a workbook is not text.
struct Runner<C>(PhantomData<C>);

#[async_trait]
impl<C: Command> Builtin for Runner<C> {
    async fn execute(&self, context: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        let name = C::command().get_name().to_owned();
        let with_usage = |message: String| {
            let message = message.split("\n\nFor more information").next().unwrap_or_default().trim_end();
            let usage = if message.contains("Usage:") {
                String::new()
            } else {
                format!("\n\n{}", C::command().render_usage())
            };
            ExecResult::err(format!("{message}{usage}\n\nSee {name} --help.\n"), 2)
        };
        let command = match C::try_parse_from([&name].into_iter().chain(context.args)) {
            Ok(command) => command,
            Err(error) if error.use_stderr() => return Ok(with_usage(error.to_string())),
            Err(help) => return Ok(ExecResult::ok(help.to_string())),
        };
        Ok(match command.run(&context).await {
            Ok(Output { text, notes }) => {
                let notes: String = notes.iter().map(|note| format!("{name}: note: {note}\n")).collect();
                ExecResult { stderr: notes.into(), ..ExecResult::ok(text) }
            }
            Err(Failure::Usage(message)) => with_usage(format!("{name}: {message}")),
            Err(Failure::File(message)) => ExecResult::err(format!("{name}: {message}\n"), 1),
        })
    }
}
