//! Choosing a policy by path and method.

use std::sync::Arc;

use matchit::{InsertError, Router};

use crate::{
    InvalidSetting,
    setting::{Checked, require},
};

/// HTTP's methods and WebDAV's. Any other is far more likely to be a typing error.
const METHODS: [&str; 17] = [
    "GET",
    "POST",
    "PUT",
    "DELETE",
    "PATCH",
    "HEAD",
    "OPTIONS",
    "QUERY",
    "TRACE",
    "CONNECT",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
];

/// The length of URL that RFC 9110 §4.1 asks every server to take.
const LONGEST_PATH: usize = 8000;
/// matchit panics at one more.
const MOST_PARAMETERS: usize = 25;

/// The requests that go to one policy.
///
/// The most specific path wins, and then a route that names the method. The order of routes does not
/// matter. As in axum, a route for GET also takes HEAD.
#[derive(Clone, Debug)]
#[must_use]
pub struct Route {
    pub(super) path: String,
    pub(super) methods: Option<Vec<String>>,
    pub(super) idempotent: Option<bool>,
    pub(super) policy: Option<Arc<str>>,
}

impl Route {
    /// Takes a path in axum's syntax: `/crm/{id}`, `/files/{*rest}` or, for gRPC,
    /// `/package.Service/{method}`.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), methods: None, idempotent: None, policy: None }
    }

    /// Takes only these methods.
    pub fn methods(self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let methods = methods.into_iter().map(|method| method.as_ref().trim().to_ascii_uppercase());
        Self { methods: Some(methods.collect()), ..self }
    }

    /// Says whether its requests are safe to send twice, whatever their method.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent: Some(idempotent), ..self }
    }

    /// Names its policy. Without one it has the defaults.
    pub fn policy(self, name: impl Into<Arc<str>>) -> Self {
        Self { policy: Some(name.into()), ..self }
    }

    fn check(&self) -> Checked {
        let path = &self.path;
        let length = format_args!("{} bytes long", path.len());
        let advice = format_args!("at most {LONGEST_PATH}");
        require(path.len() <= LONGEST_PATH, "path", length, advice)?;

        let expect = |valid, advice: &str| require(valid, "path", path, advice);
        let has_few_parameters = path.matches('{').count() <= MOST_PARAMETERS;
        expect(has_few_parameters, &format!("at most {MOST_PARAMETERS} parameters"))?;
        let is_plain = path.starts_with('/')
            && path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#\\".contains(&byte));
        expect(is_plain, "a percent-encoded path with no host or query, such as \"/crm/{id}\"")?;
        let is_old_syntax = path.split('/').any(|segment| segment.starts_with([':', '*']));
        expect(!is_old_syntax, "parameters in braces, such as \"/crm/{id}\" or \"/crm/{*rest}\"")?;

        let Some(methods) = &self.methods else { return Ok(()) };
        let known =
            !methods.is_empty() && methods.iter().all(|method| METHODS.contains(&method.as_str()));
        require(known, "methods", methods, "one HTTP method or more, such as [\"GET\", \"POST\"]")
    }

    fn names(&self, method: &str) -> bool {
        self.methods.iter().flatten().any(|named| named == method)
    }
}

/// Finds a request's route, by its index.
#[derive(Debug)]
pub(super) struct Routes {
    /// Each has the routes for any method too, so that one lookup finds the most specific.
    by_method: Vec<(&'static str, Router<usize>)>,
    other_methods: Option<Router<usize>>,
}

impl Routes {
    /// The error holds the index of the route that is wrong.
    pub(super) fn new(routes: &[Route]) -> Result<Self, (usize, InvalidSetting)> {
        for (index, route) in routes.iter().enumerate() {
            route.check().map_err(|setting| (index, setting))?;
        }
        let takes_any = |route: &Route| route.methods.is_none();
        let other_methods =
            routes.iter().any(takes_any).then(|| router(routes, &[&takes_any])).transpose()?;
        let mut by_method = Vec::new();
        for method in METHODS {
            let names = |route: &Route| route.names(method);
            let implies = |route: &Route| method == "HEAD" && route.names("GET");
            if routes.iter().any(|route| names(route) || implies(route)) {
                by_method.push((method, router(routes, &[&names, &implies, &takes_any])?));
            }
        }
        Ok(Self { by_method, other_methods })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_method.is_empty() && self.other_methods.is_none()
    }

    pub(super) fn find(&self, method: &str, path: &str) -> Option<usize> {
        let named =
            self.by_method.iter().find(|(named, _)| *named == method).map(|(_, router)| router);
        Some(*named.or(self.other_methods.as_ref())?.at(path).ok()?.value)
    }
}

/// Routes of the first rank may not clash. One of a later rank gives way to the same path above it.
fn router(
    routes: &[Route],
    ranks: &[&dyn Fn(&Route) -> bool],
) -> Result<Router<usize>, (usize, InvalidSetting)> {
    let (mut router, mut shapes) = (Router::new(), std::collections::HashSet::new());
    for (rank, has_rank) in ranks.iter().enumerate() {
        for (index, route) in routes.iter().enumerate().filter(|(_, route)| has_rank(route)) {
            if !shapes.insert(shape(&route.path)) && rank > 0 {
                continue;
            }
            router.insert(&route.path, index).map_err(|error| {
                let advice = match error {
                    InsertError::Conflict { with } => {
                        format!("a path or methods that the route for {with:?} does not take")
                    }
                    other => format!("a path such as \"/crm/{{id}}\" ({other})"),
                };
                (index, InvalidSetting::new("path", &route.path, advice))
            })?;
        }
    }
    Ok(router)
}

/// A path without its parameters' names.
fn shape(path: &str) -> Vec<&str> {
    let unnamed = |segment| match str::find(segment, '{') {
        Some(brace) => &segment[..=brace + usize::from(segment[brace..].starts_with("{*"))],
        None => segment,
    };
    path.split('/').map(unnamed).collect()
}
