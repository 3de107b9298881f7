//! The stored form of a request: one byte for the format's version, then CBOR.
//!
//! JSON would lose or refuse values that serde allows, such as NaN and keys that are not strings.
//! Format 2 is such a record, [encrypted](crate::encryption).

use std::io;

use ciborium::Value as Cbor;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value as Json;

use crate::QueueError;

const VERSION: u8 = 1;

/// Gives up as soon as the record is longer than `limit`.
pub(crate) fn encode(request: &impl Serialize, limit: usize) -> Result<Vec<u8>, QueueError> {
    let mut writer = Bounded { record: vec![VERSION], limit };
    match ciborium::into_writer(request, &mut writer) {
        Ok(()) => Ok(writer.record),
        Err(ciborium::ser::Error::Value(message)) => Err(QueueError::Encode(message.into())),
        Err(ciborium::ser::Error::Io(_)) => Err(QueueError::TooLarge { limit }),
    }
}

pub(crate) fn decode<T: DeserializeOwned>(record: &[u8]) -> Result<T, QueueError> {
    let request = match record {
        [VERSION, cbor @ ..] => ciborium::from_reader(cbor).map_err(|error| match error {
            ciborium::de::Error::Semantic(_, message) => message,
            ciborium::de::Error::RecursionLimitExceeded => "it is nested too deeply".to_owned(),
            _ => "the record is damaged".to_owned(),
        }),
        [other, ..] => {
            Err(format!("the record has format {other}, and this version reads formats 1 and 2"))
        }
        [] => Err("the record is empty".to_owned()),
    };
    request.map_err(|problem| QueueError::Decode(problem.into()))
}

/// Any record as JSON, to search or to show. serde writes a `Vec<u8>` as a list of numbers, so such
/// a list becomes text if `is_text` says so.
pub(crate) fn to_json(record: &[u8], is_text: fn(&[u8]) -> bool) -> Result<Json, QueueError> {
    Ok(convert(decode(record)?, is_text))
}

fn convert(value: Cbor, is_text: fn(&[u8]) -> bool) -> Json {
    let convert = |value| convert(value, is_text);
    match value {
        Cbor::Text(text) => text.into(),
        Cbor::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
        Cbor::Tag(_, value) => convert(*value),
        Cbor::Array(items) => {
            let byte = |item: &Cbor| u8::try_from(item.as_integer()?).ok();
            match items.iter().map(byte).collect::<Option<Vec<u8>>>() {
                Some(bytes) if is_text(&bytes) => convert(Cbor::Bytes(bytes)),
                _ => items.into_iter().map(convert).collect(),
            }
        }
        Cbor::Map(fields) => {
            let name = |key| match convert(key) {
                Json::String(name) => name,
                other => other.to_string(),
            };
            fields.into_iter().map(|(key, value)| (name(key), convert(value))).collect()
        }
        scalar => serde_json::to_value(&scalar).unwrap_or_else(|_| format!("{scalar:?}").into()),
    }
}

struct Bounded {
    record: Vec<u8>,
    limit: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.record.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.record.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
