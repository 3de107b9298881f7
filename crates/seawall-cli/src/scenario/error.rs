//! Errors that point into a scenario file.

use std::{fmt, ops::Range};

/// A scenario that was refused. It gives the file, the line and the cause.
#[derive(Clone, Debug)]
pub struct ScenarioError(String);

impl fmt::Display for ScenarioError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ScenarioError {}

/// A file's name and text.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) name: &'a str,
    pub(super) text: &'a str,
}

impl Source<'_> {
    /// An error about the whole file. The `message` follows its name.
    pub(super) fn error(self, message: impl fmt::Display) -> ScenarioError {
        ScenarioError(format!("{} {message}", self.name))
    }

    /// An error at `span`, whose first line it quotes.
    pub(super) fn error_at(self, span: Range<usize>, message: impl fmt::Display) -> ScenarioError {
        let index = self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
        let line = self.text.lines().nth(index).unwrap_or_default().trim();
        let printable = |text: &str, most| -> String {
            text.chars().take(most).map(|char| if char.is_control() { ' ' } else { char }).collect()
        };
        let (message, line) = (printable(&message.to_string(), 500), printable(line, 100));
        ScenarioError(format!("{}, line {}: {message}\n  in: {line}", self.name, index + 1))
    }
}
