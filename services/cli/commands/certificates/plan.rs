//! Decides whether a service's certificate stays, and makes its Secret if not.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};

use super::authority::{self, Pair};
use crate::installation::{self, Service};

const RENEW_WITHIN: Duration = Duration::from_hours(90 * 24);
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "preflight");
/// Lists a certificate's names, so that a renewal keeps those once given with `--host`.
const HOSTS: &str = "preflight.internal/hosts";

pub fn metadata(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: Some(namespace.to_owned()),
        labels: Some([(MANAGED_BY.0.to_owned(), MANAGED_BY.1.to_owned())].into()),
        ..ObjectMeta::default()
    }
}

pub fn is_ours(secret: &Secret) -> bool {
    secret.labels().get(MANAGED_BY.0).is_some_and(|manager| manager == MANAGED_BY.1)
}

pub fn secret(metadata: ObjectMeta, kind: &str, values: &[(&str, &str)]) -> Secret {
    let data = values.iter().map(|(key, value)| (key.to_string(), ByteString(value.as_bytes().to_vec())));
    Secret { metadata, type_: Some(kind.to_owned()), data: Some(data.collect()), ..Secret::default() }
}

pub fn tls_secret(metadata: ObjectMeta, pair: &Pair, authority: &Pair) -> Secret {
    let values = [("tls.crt", &*pair.certificate), ("tls.key", &pair.key), ("ca.crt", &authority.certificate)];
    secret(metadata, "kubernetes.io/tls", &values)
}

/// What a service's certificate must be.
pub struct Wanted<'a> {
    pub service: &'a Service,
    pub more_hosts: &'a [String],
    pub authority: &'a Pair,
}

impl Wanted<'_> {
    fn hosts(&self, found: Option<&Secret>) -> BTreeSet<String> {
        let earlier = found.and_then(|secret| secret.annotations().get(HOSTS)).into_iter().flat_map(|it| it.split(','));
        earlier.map(str::to_owned).chain(self.service.hosts()).chain(self.more_hosts.iter().cloned()).collect()
    }

    fn flaw(&self, secret: &Secret) -> Option<String> {
        let flaw = |host: &String| installation::flaw(secret, &self.authority.certificate, host, RENEW_WITHIN);
        self.hosts(Some(secret)).iter().find_map(flaw)
    }

    pub fn is_met_by(&self, found: &Secret) -> bool {
        installation::value(found, "ca.crt") == self.authority.certificate && self.flaw(found).is_none()
    }

    pub fn issue(&self, found: Option<&Secret>, now: Timestamp) -> Result<Secret, String> {
        let hosts: Vec<_> = self.hosts(found).into_iter().collect();
        let mut metadata = metadata(self.service.namespace, &self.service.secret());
        metadata.annotations = Some([(HOSTS.to_owned(), hosts.join(","))].into());
        let pair = authority::issue(self.authority, &self.service.name, hosts, now).map_err(|it| it.to_string())?;
        Ok(tls_secret(metadata, &pair, self.authority))
    }

    /// As [`Self::issue`], but never a certificate that clients would refuse.
    pub fn issue_checked(&self, found: Option<&Secret>) -> Result<Secret, String> {
        let secret = self.issue(found, Timestamp::now())?;
        self.flaw(&secret).map_or(Ok(secret), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_stays_until_it_nears_its_end_or_no_longer_fits() {
        let [authority, other] = [(); 2].map(|()| authority::new(Timestamp::now()).unwrap());
        let (service, more) = (Service::redis(), ["redis.example".to_owned(), "192.0.2.1".to_owned()]);
        let wanted = Wanted { service: &service, more_hosts: &[], authority: &authority };
        let aged = |days: u64| wanted.issue(None, Timestamp::now() - Duration::from_hours(days * 24)).unwrap();
        assert_eq!([0, 270, 280, 400].map(|days| wanted.is_met_by(&aged(days))), [true, true, false, false]);
        assert!(!Wanted { authority: &other, ..wanted }.is_met_by(&aged(0)));

        let wider = Wanted { more_hosts: &more, ..wanted };
        assert!(!wider.is_met_by(&aged(0)));
        let renewed = wanted.issue_checked(Some(&wider.issue_checked(None).unwrap())).unwrap();
        assert!(wider.is_met_by(&renewed), "a renewal keeps the names given before");

        let mismatched = Pair { certificate: authority.certificate.clone(), key: other.key };
        assert!(Wanted { authority: &mismatched, ..wanted }.issue_checked(None).is_err());
    }
}
