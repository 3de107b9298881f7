//! `seawall check`.

use std::path::PathBuf;

use comfy_table::{ContentArrangement, Table, presets};
use tower_seawall::Policies;

use super::Report;

const WIDTH: u16 = 100;

#[derive(Debug, clap::Args)]
pub(crate) struct Check {
    /// A policy file in TOML
    file: PathBuf,
    /// Exits with 1 if there is a warning
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        let explanations = Policies::load(&self.file)?.explain()?;
        let mut text = String::new();
        for explanation in &explanations {
            let mut table = Table::new();
            table.load_style(presets::NOTHING);
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH);
            table.add_rows(explanation.topics.iter().map(|(topic, words)| [*topic, words]));
            table.add_rows(explanation.warnings.iter().map(|warning| ["WARNING", warning]));
            text += &format!("policy {:?}\n{}\n\n", explanation.name, table.trim_fmt());
        }
        let warnings: usize = explanations.iter().map(|policy| policy.warnings.len()).sum();
        text += &match warnings {
            0 => "The file is valid, with no warnings.\n".to_owned(),
            1 => "The file is valid, with 1 warning.\n".to_owned(),
            _ => format!("The file is valid, with {warnings} warnings.\n"),
        };
        Ok(Report { text, passed: !self.strict || warnings == 0 })
    }
}
