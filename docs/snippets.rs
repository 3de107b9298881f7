//! Compiles and runs the snippets in the README and the manual, as doctests.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme = "../README.md",
    agents = "agents.md",
    credentials = "credentials.md",
    defaults = "defaults.md",
    failures = "failures.md",
    fallback = "fallback.md",
    grpc = "grpc.md",
    guide = "guide.md",
    http = "http.md",
    migrating = "migrating.md",
    models = "models.md",
    observability = "observability.md",
    patterns = "patterns.md",
    policies = "policies.md",
    queue = "queue.md",
    replicas = "replicas.md",
    servers = "servers.md",
    shedding = "shedding.md",
    settings = "settings.md",
    simulator = "simulator.md",
}
