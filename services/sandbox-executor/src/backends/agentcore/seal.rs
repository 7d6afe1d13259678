//! Hides requests from AWS's logs, which get the text of every command.
//!
//! Each session agrees on keys by X25519 and SHA-512. A request is then encrypted with AES-256-CTR and authenticated
//! with HMAC-SHA256, because the `openssl` program, which is what an image has, offers no AEAD.

use aes::cipher::{KeyIvInit, StreamCipher};
use ring::{
    agreement::{self, EphemeralPrivateKey, UnparsedPublicKey, X25519},
    digest,
    error::Unspecified,
    hmac,
    rand::{self, SystemRandom},
};

/// Our half of an agreement.
pub struct Offer {
    private: EphemeralPrivateKey,
    pub public: Vec<u8>,
}

pub struct Keys {
    cipher: Vec<u8>,
    mac: hmac::Key,
}

impl Offer {
    pub fn new() -> Result<Self, Unspecified> {
        let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new())?;
        Ok(Self { public: private.compute_public_key()?.as_ref().into(), private })
    }

    pub fn agree(self, theirs: &[u8]) -> Result<Keys, Unspecified> {
        agreement::agree_ephemeral(self.private, &UnparsedPublicKey::new(&X25519, theirs), |secret| {
            let keys = digest::digest(&digest::SHA512, &[secret, &self.public, theirs].concat());
            let (cipher, mac) = keys.as_ref().split_at(32);
            Keys { cipher: cipher.into(), mac: hmac::Key::new(hmac::HMAC_SHA256, mac) }
        })
    }
}

impl Keys {
    /// A fresh IV, the encrypted pieces, and the MAC of both.
    pub fn seal(&self, pieces: &[&[u8]]) -> Result<Vec<u8>, Unspecified> {
        let iv: [u8; 16] = rand::generate(&SystemRandom::new())?.expose();
        let mut sealed = [&[&iv[..]], pieces].concat().concat();
        let mut cipher = ctr::Ctr128BE::<aes::Aes256>::new_from_slices(&self.cipher, &iv).or(Err(Unspecified))?;
        cipher.apply_keystream(&mut sealed[iv.len()..]);
        let mac = hmac::sign(&self.mac, &sealed);
        sealed.extend_from_slice(mac.as_ref());
        Ok(sealed)
    }
}
