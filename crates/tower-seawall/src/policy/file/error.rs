//! Errors that point into a policy file.

use std::{
    fmt,
    ops::Range,
    path::{Path, PathBuf},
};

use serde_path_to_error::Segment;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::convert::DEFAULTS;
use crate::{
    policy::{InvalidPolicy, set::Place},
    setting::printable,
};

/// A valid file with every key, from which errors quote.
const EXAMPLE: &str = include_str!("example.toml");

/// A policy file that was refused. It gives the file, the line, the key and a valid example.
///
/// ```
/// let error = "[defaults]\ntimeout.attempt = 5".parse::<tower_seawall::Policies>().unwrap_err();
/// assert_eq!((error.line(), error.key()), (Some(2), Some("defaults.timeout.attempt")));
/// assert!(error.to_string().ends_with(r#"for example: attempt = "2s""#));
/// ```
#[derive(Clone, Debug)]
pub struct FileError {
    path: Option<PathBuf>,
    line: Option<usize>,
    key: Option<String>,
    message: String,
    example: Option<String>,
}

impl FileError {
    /// The line of the mistake, from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The key of the mistake, such as `policies.crm.timeout.attempt`.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.path.as_deref().unwrap_or(Path::new("the policy file")).display();
        let text = match (self.line, &self.key) {
            (Some(line), Some(key)) => format!("{file}, line {line}, {key}: {}", self.message),
            (Some(line), None) => format!("{file}, line {line}: {}", self.message),
            (None, _) => format!("{file} {}", self.message),
        };
        f.write_str(&printable(&text))?;
        self.example.as_ref().map_or(Ok(()), |example| write!(f, "\n  for example: {example}"))
    }
}

impl std::error::Error for FileError {}

/// A file's text, and where it came from.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) path: Option<&'a Path>,
    pub(super) text: &'a str,
}

impl Source<'_> {
    /// An error about the whole file. The `message` follows its name.
    pub(super) fn error(self, message: impl fmt::Display) -> FileError {
        let (path, message) = (self.path.map(Into::into), message.to_string());
        FileError { path, line: None, key: None, message, example: None }
    }

    /// The text is not TOML.
    pub(super) fn syntax_error(self, error: &toml::de::Error) -> FileError {
        let line = self.line_of(error.span());
        let text: String =
            self.text.lines().nth(line - 1).unwrap_or_default().trim().chars().take(80).collect();
        let example = Some(r#"timeout.attempt = "2s""#.to_owned());
        FileError {
            line: Some(line),
            example,
            ..self.error(format_args!("{}, in {text:?}", error.message()))
        }
    }

    /// A key is unknown, or its value is of the wrong kind.
    pub(super) fn shape_error(
        self,
        error: &serde_path_to_error::Error<toml::de::Error>,
    ) -> FileError {
        let step = |segment: &Segment| match segment {
            Segment::Seq { index } => index.to_string(),
            other => other.to_string(),
        };
        let path: Vec<_> = error.path().iter().map(step).collect();
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        let (_, span) = locate(self.text, &path);
        self.error_at(&path, span.or(error.inner().span()), error.inner().message())
    }

    /// A value is out of range, or contradicts another.
    pub(super) fn setting_error(
        self,
        InvalidPolicy { place, setting }: &InvalidPolicy,
    ) -> FileError {
        let index;
        let tables = match place {
            Place::Policy(name) if setting.field() == "policy" => {
                return self.error(format_args!(
                    "has no policy {name:?}, which the program asks for by name"
                ));
            }
            Place::Policy(name) if **name == *DEFAULTS && setting.field() != "name" => {
                vec![vec!["defaults"]]
            }
            // The value may be inherited.
            Place::Policy(name) => vec![vec!["policies", name], vec!["defaults"]],
            Place::Route(route) => {
                index = route.to_string();
                vec![vec!["routes", &index]]
            }
        };
        let candidates = tables.iter().map(|table| {
            let path: Vec<_> = table.iter().copied().chain(setting.field().split('.')).collect();
            let (depth, span) = locate(self.text, &path);
            (path.len() - depth, path, span)
        });
        let (_, path, span) =
            candidates.min_by_key(|(missing, ..)| *missing).expect("there is a table");
        match place {
            Place::Policy(name) if path[0] == "defaults" && **name != *DEFAULTS => {
                self.error_at(&path, span, format_args!("in policy {name:?}, {setting}"))
            }
            _ => self.error_at(&path, span, setting),
        }
    }

    fn error_at(
        self,
        path: &[&str],
        span: Option<Range<usize>>,
        message: impl fmt::Display,
    ) -> FileError {
        let key = path.iter().fold(String::new(), |key, step| match step.parse::<usize>() {
            Ok(index) => format!("{key}[{index}]"),
            Err(_) if key.is_empty() => (*step).to_owned(),
            Err(_) => format!("{key}.{step}"),
        });
        FileError {
            line: Some(self.line_of(span)),
            key: Some(key),
            example: Some(example(path)),
            ..self.error(message)
        }
    }

    fn line_of(self, span: Option<Range<usize>>) -> usize {
        let before = self.text.bytes().take(span.map_or(0, |span| span.start));
        1 + before.filter(|byte| *byte == b'\n').count()
    }
}

fn document(text: &str) -> Spanned<DeValue<'_>> {
    Spanned::new(0..0, DeValue::Table(DeTable::parse_recoverable(text).0.into_inner()))
}

/// The values along `path`, as far as it exists. A list can be entered by index, or by a key of any
/// of its tables.
fn walk<'a, 'i>(root: &'a Spanned<DeValue<'i>>, path: &[&str]) -> Vec<&'a Spanned<DeValue<'i>>> {
    let step = |value: &mut &'a Spanned<DeValue<'i>>, step: &&str| {
        *value = match (value.get_ref().as_array(), step.parse::<usize>()) {
            (Some(list), Ok(index)) => list.get(index)?,
            (Some(list), Err(_)) => list.iter().find_map(|item| item.get_ref().get(*step))?,
            (None, _) => value.get_ref().get(*step)?,
        };
        Some(*value)
    };
    path.iter().scan(root, step).collect()
}

/// How many steps of `path` exist in `text`, and where the last of them is.
fn locate(text: &str, path: &[&str]) -> (usize, Option<Range<usize>>) {
    let root = document(text);
    let values = walk(&root, path);
    (values.len(), values.last().map(|value| value.span()))
}

/// The example's value for the key at `path` or, for an unknown key, for the table around it.
fn example(path: &[&str]) -> String {
    let mut path: Vec<_> = match path {
        [.., "hedge", "percentile"] => vec!["policies", "crm", "hedge", "percentile"],
        ["policies", _, rest @ ..] => [&["defaults"], rest].concat(),
        _ => path.to_vec(),
    };
    path.retain(|step| step.parse::<usize>().is_err());
    let root = document(EXAMPLE);
    let values = walk(&root, &path);
    let Some(value) = values.last().copied() else { return "[defaults]".to_owned() };
    let key = path[values.len() - 1];
    let first = value.get_ref().as_array().and_then(|list| list.first());
    let value = first.filter(|item| item.get_ref().is_table()).unwrap_or(value);
    let text = &EXAMPLE[value.span()];
    if value.get_ref().is_table() && !text.starts_with('{') {
        // A table with a header, so show that and its first line.
        let mut lines = EXAMPLE[value.span().start..].lines();
        return match (lines.next(), lines.next()) {
            (Some(header), Some(first)) if header.starts_with('[') => {
                format!("{header} and then {first}")
            }
            _ => "[policies.crm]".to_owned(),
        };
    }
    format!("{key} = {text}")
}
