//! A private certificate authority.

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, Error, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};

const AUTHORITY_DAYS: i32 = 20 * 365;
const SERVER_DAYS: i32 = 365;

/// A certificate and its key, as PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// Valid from yesterday, since clocks differ.
fn params(name: &str, hosts: Vec<String>, now: Timestamp, days: i32) -> Result<CertificateParams, Error> {
    let today = now.to_zoned_datetime(TimeZone::UTC).date();
    let midnight = |day: Date| date_time_ymd(day.year().into(), day.month().unsigned_abs(), day.day().unsigned_abs());
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (midnight(today - 1.day()), midnight(today + days.days()));
    Ok(params)
}

fn authority_params(now: Timestamp) -> Result<CertificateParams, Error> {
    let mut params = params("Preflight CA", Vec::new(), now, AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

pub fn new(now: Timestamp) -> Result<Pair, Error> {
    let key = KeyPair::generate()?;
    Ok(Pair { certificate: authority_params(now)?.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

/// A server's certificate, with a new key, from an authority that [`new`] made.
pub fn issue(authority: &Pair, name: &str, hosts: Vec<String>, now: Timestamp) -> Result<Pair, Error> {
    let issuer = Issuer::new(authority_params(now)?, KeyPair::from_pem(&authority.key)?);
    let mut params = params(name, hosts, now, SERVER_DAYS)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok(Pair { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}
