//! A policy file's `replicas`.

use std::{fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor, value},
};

use super::values::{Inherit, Time};
use crate::{
    Replicas,
    setting::{Checked, InvalidSetting},
};

/// Replicas: a list of URLs, a table, or `false` for none.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged))]
pub(super) enum Tier {
    Flag(bool),
    Urls(Arc<[String]>),
    Table(Arc<TierTable>),
}

/// Replicas, with more settings. It has one of urls and dns.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct TierTable {
    /// Each is a scheme, a host and perhaps a port.
    urls: Option<Arc<[String]>>,
    /// A name whose addresses are the replicas, such as "inventory.internal:8080" or "https://inventory.internal".
    dns: Option<String>,
    /// How often the name is looked up, 10s by default.
    refresh: Option<Time>,
    /// Replicas that are used only while these cannot serve.
    backup: Option<Tier>,
}

impl Inherit for Tier {}

impl<'de> Deserialize<'de> for Tier {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape;

        impl<'de> Visitor<'de> for Shape {
            type Value = Tier;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of URLs, or a table with dns")
            }

            fn visit_bool<E>(self, on: bool) -> Result<Tier, E> {
                Ok(Tier::Flag(on))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Tier, A::Error> {
                Arc::deserialize(value::SeqAccessDeserializer::new(list)).map(Tier::Urls)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Tier, A::Error> {
                Arc::deserialize(value::MapAccessDeserializer::new(map)).map(Tier::Table)
            }
        }

        deserializer.deserialize_any(Shape)
    }
}

impl Tier {
    pub(super) fn into_replicas(self) -> Checked<Option<Replicas>> {
        let table = match self {
            Self::Flag(false) => return Ok(None),
            Self::Flag(true) => {
                return Err(InvalidSetting::new("replicas", true, "a list of URLs"));
            }
            Self::Urls(urls) => return Ok(Some(Replicas::shared_list(urls))),
            Self::Table(table) => table,
        };
        let replicas = match (&table.urls, &table.dns, table.refresh) {
            (Some(urls), None, None) => Replicas::shared_list(urls.clone()),
            (None, Some(name), None) => Replicas::dns(name),
            (None, Some(name), Some(Time(every))) => Replicas::dns(name).refresh(every),
            _ => {
                let advice = "either urls, or dns and perhaps refresh";
                return Err(InvalidSetting::described("replicas", "not one source", advice));
            }
        };
        let backup = table.backup.clone().map_or(Ok(None), Self::into_replicas)?;
        Ok(Some(backup.into_iter().fold(replicas, Replicas::backup)))
    }
}
