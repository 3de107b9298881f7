//! Scenario files: the built-in ones, and the user's.

mod case;
mod error;
mod expectation;
mod fault;
mod format;
mod values;

use std::{fs::File, io::Read, path::Path};

use tower_seawall::Policy;

pub use self::{case::Case, error::ScenarioError};
use self::{error::Source, format::Tables};
pub(crate) use self::{
    expectation::Expectation,
    fault::{Effect, Fault, Only},
    format::{Arrivals, Capacity, MOST_OPEN_CALLS, Pace, Requests},
};

const LARGEST_FILE: u64 = 256 * 1024;
const MOST_CASES: usize = 50;

macro_rules! built_in {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = built_in!(
    "storm" "blip" "outage" "noise" "backlog" "burst" "chain" "crm" "brownout" "flap" "unbalanced" "tail"
    "replicas"
);

/// A scenario file that has been read and checked.
#[derive(Clone, Debug)]
pub struct Scenario {
    name: String,
    text: String,
    about: String,
    seed: u64,
    cases: Vec<Case>,
}

impl Scenario {
    /// The built-in scenarios.
    pub fn all_built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.iter().filter_map(|(name, _)| Self::built_in(name))
    }

    /// The built-in scenario of this name.
    pub fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Some(Self::parse(name, text).expect("the built-in scenarios are valid"))
    }

    /// Reads a scenario file of up to 256 KiB.
    pub fn load(path: &Path) -> Result<Self, ScenarioError> {
        let name = path.display().to_string().replace(char::is_control, " ");
        let source = Source { name: &name, text: "" };
        let mut bytes = Vec::new();
        if let Err(error) =
            File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        {
            let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
            return Err(source.error(format_args!(
                "cannot be read: {error}\n  the built-in scenarios are {}",
                names.join(", ")
            )));
        }
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(source.error("is over 256 KiB, which is the limit for a scenario"));
        }
        Self::parse(&name, &encoding_rs::UTF_8.decode(&bytes).0)
    }

    /// Reads a scenario from TOML text. `name` stands for it in errors and reports.
    pub fn parse(name: &str, text: &str) -> Result<Self, ScenarioError> {
        Self::read(Source { name, text }, None)
    }

    /// Tests `policy` in place of the scenario's own. Its retries may make the scenario too large.
    pub fn with_policy(&self, policy: &Policy) -> Result<Self, ScenarioError> {
        Self::read(Source { name: &self.name, text: &self.text }, Some(policy))
    }

    fn read(source: Source<'_>, policy: Option<&Policy>) -> Result<Self, ScenarioError> {
        let file: Tables = toml::from_str(source.text)
            .map_err(|error| source.error_at(error.span().unwrap_or_default(), error.message()))?;
        if let Some(excess) = file.cases.get(MOST_CASES) {
            return Err(source.error_at(excess.span(), format!("the limit is {MOST_CASES} cases")));
        }
        if let Some(nested) = file.cases.iter().find_map(|case| case.get_ref().cases.first()) {
            return Err(source.error_at(nested.span(), "a case cannot have cases of its own"));
        }
        if let Some(seed) = file.cases.iter().find_map(|case| case.get_ref().seed.as_ref()) {
            return Err(
                source.error_at(seed.span(), "a case has the file's seed; give it at the top")
            );
        }
        let owns = file.cases.iter().map(Some).chain(file.cases.is_empty().then_some(None));
        Ok(Self {
            cases: owns
                .map(|own| Case::new(source, &file, own, policy))
                .collect::<Result<_, _>>()?,
            name: source.name.to_owned(),
            text: source.text.to_owned(),
            seed: file.seed.map_or(1, toml::Spanned::into_inner),
            about: file.about.unwrap_or_default().0,
        })
    }

    /// Its built-in name, or its file's path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is about, in its own words.
    pub fn about(&self) -> &str {
        &self.about
    }

    /// The seed of its first run, unless another is asked for.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The text of its file.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its cases, of which there is at least one.
    pub fn cases(&self) -> &[Case] {
        &self.cases
    }
}
