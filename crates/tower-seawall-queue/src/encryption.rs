//! Encrypts records with XChaCha20-Poly1305.
//!
//! An encrypted record is the byte 2, the key's id, a random nonce, and the ciphertext of a plain
//! record. The request's id is authenticated with it, so it cannot be moved to another row.

use std::{fmt, str::FromStr};

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use sha2::{Digest, Sha256};

use crate::{Id, QueueError};

const FORMAT: u8 = 2;

type KeyId = [u8; 8];
type Nonce = [u8; 24];

/// A 256-bit key that encrypts a queue's records. It parses from 64 hexadecimal digits, such as
/// `openssl rand -hex 32` prints.
///
/// ```
/// use tower_seawall_queue::Key;
///
/// assert!("5e".repeat(32).parse::<Key>().is_ok());
/// assert!("hunter2".parse::<Key>().is_err());
/// ```
#[derive(Clone)]
pub struct Key {
    id: KeyId,
    cipher: XChaCha20Poly1305,
}

impl Key {
    /// From 32 random bytes. A password will not do.
    pub fn new(bytes: [u8; 32]) -> Self {
        let digest = Sha256::new().chain_update("seawall key id").chain_update(bytes).finalize();
        let id = *digest.first_chunk().expect("a digest has 32 bytes");
        Self { id, cipher: XChaCha20Poly1305::new(&bytes.into()) }
    }
}

impl FromStr for Key {
    type Err = QueueError;

    fn from_str(text: &str) -> Result<Self, QueueError> {
        let advice = "a key is 64 hexadecimal digits; make one with `openssl rand -hex 32`";
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim(), &mut bytes)
            .map_err(|_| QueueError::Key(advice.into()))?;
        Ok(Self::new(bytes))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("id", &hex::encode(self.id)).finish_non_exhaustive()
    }
}

/// The key that encrypts, and those that only decrypt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Keys {
    pub(crate) current: Option<Key>,
    pub(crate) old: Vec<Key>,
}

impl Keys {
    pub(crate) fn is_empty(&self) -> bool {
        self.current.is_none() && self.old.is_empty()
    }

    /// The id of the key that encrypts, or no bytes.
    pub(crate) fn current_id(&self) -> &[u8] {
        self.current.as_ref().map_or(&[], |key| &key.id)
    }

    /// Checks that all of `ids` are here, and returns them with that of the key that encrypts.
    pub(crate) fn require(&self, ids: &[u8]) -> Result<Vec<u8>, QueueError> {
        let (ids, _) = ids.as_chunks();
        ids.iter().try_for_each(|id| self.find(id).map(drop))?;
        let others = ids.iter().filter(|id| *id != self.current_id()).flatten();
        Ok(others.chain(self.current_id()).copied().collect())
    }

    /// With no key, the record stays as it is.
    pub(crate) fn encrypt(&self, id: Id, record: Vec<u8>) -> Vec<u8> {
        let Some(key) = &self.current else { return record };
        let nonce: Nonce = rand::random();
        let payload = Payload { msg: &record, aad: &id.0.to_bytes() };
        let ciphertext = key.cipher.encrypt(&nonce.into(), payload).expect("a record is small");
        [&[FORMAT][..], &key.id, &nonce, &ciphertext].concat()
    }

    /// A record that is not encrypted stays as it is.
    pub(crate) fn decrypt(&self, id: Id, record: Vec<u8>) -> Result<Vec<u8>, QueueError> {
        let [FORMAT, rest @ ..] = &record[..] else { return Ok(record) };
        let damaged = || QueueError::Decode("the encrypted record is damaged".into());
        let (key_id, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let (nonce, ciphertext): (&Nonce, _) = rest.split_first_chunk().ok_or_else(damaged)?;
        let payload = Payload { msg: ciphertext, aad: &id.0.to_bytes() };
        self.find(key_id)?.cipher.decrypt(&(*nonce).into(), payload).map_err(|_| damaged())
    }

    fn find(&self, id: &KeyId) -> Result<&Key, QueueError> {
        self.current.iter().chain(&self.old).find(|key| key.id == *id).ok_or_else(|| {
            let given = if self.is_empty() { "no key was" } else { "only other keys were" };
            let id = hex::encode(id);
            QueueError::Key(format!(
                "the queue is encrypted with the key of id {id}, and {given} given"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_changed_cut_or_moved_does_not_decrypt() {
        let keys = Keys { current: Some(Key::new([7; 32])), old: Vec::new() };
        let id = Id::generate();
        let record = keys.encrypt(id, b"\x01plain".to_vec());
        assert_eq!(keys.decrypt(id, record.clone()).unwrap(), b"\x01plain");
        assert!(keys.decrypt(Id::generate(), record.clone()).is_err());
        for place in 1..record.len() {
            let mut changed = record.clone();
            changed[place] ^= 1;
            assert!(keys.decrypt(id, changed).is_err());
            assert!(keys.decrypt(id, record[..place].to_vec()).is_err());
        }
    }
}
