//! The stored form of a request: one byte for the format's version, then CBOR.
//!
//! JSON would lose or refuse values that serde allows, such as NaN and keys that are not strings.

use std::io;

use serde::{Serialize, de::DeserializeOwned};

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
            Err(format!("the record has format {other}, and this version reads format {VERSION}"))
        }
        [] => Err("the record is empty".to_owned()),
    };
    request.map_err(|problem| QueueError::Decode(problem.into()))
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
