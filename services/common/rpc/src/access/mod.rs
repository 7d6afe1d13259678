//! Decides whether a call that came over a port may be made.

mod kubernetes;
mod memo;
mod review;
mod table;

use std::{net::IpAddr, sync::Arc};

use http::{Extensions, request::Parts};
use preflight_proto::v1::{Grant, Options};
use tonic::{
    Status,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};

pub use self::table::{GROUP, Right, Role};
use self::{
    kubernetes::ApiServer,
    review::{Reviewer, Session},
};
use crate::{Token, auth};

/// The audience of callers' tokens. Such a token never stands for one of our own services, whoever shows it.
pub const CALLERS: &str = "preflight";

/// Probes carry no token, and reflection tells only what the published contracts do.
const OPEN_TO_ALL: [&str; 2] = ["/grpc.health.v1.Health/", "/grpc.reflection."];

/// How a port tells who is calling.
pub struct Guard(Way);

enum Way {
    Shared { token: Token, here: Vec<Role> },
    Reviewed(Arc<Reviewer>),
}

/// Who made a call that came over a port. A call from within the process has none.
#[derive(Clone)]
enum Caller {
    /// Whoever holds the shared token.
    Trusted,
    Service(Role),
    Outside(Grant),
}

impl Guard {
    /// Wants one token of everyone. `here` are the roles of this process.
    pub fn shared(token: Token, here: &[Role]) -> Self {
        Self(Way::Shared { token, here: here.to_vec() })
    }

    /// Wants a Kubernetes token, and rights granted in `namespace`.
    pub fn kubernetes(client: kube::Client, namespace: String, here: &[Role]) -> Self {
        let audiences = here.iter().map(|role| role.full_name()).chain([CALLERS.to_owned()]).collect();
        Self(Way::Reviewed(Reviewer::new(Arc::new(ApiServer::new(client, namespace, audiences)))))
    }

    pub(crate) async fn admit(&self, mut head: Parts) -> Result<Parts, Status> {
        let path = head.uri.path();
        if OPEN_TO_ALL.iter().any(|prefix| path.starts_with(prefix)) {
            return Ok(head);
        }
        let shown = auth::shown_in(&head.headers)
            .ok_or_else(|| Status::unauthenticated("there is no token; send `authorization: Bearer TOKEN`"))?;
        let caller = match &self.0 {
            Way::Shared { token, here } if token.is(shown) => admit_trusted(path, here)?,
            Way::Shared { .. } => return Err(Status::unauthenticated("it is not this server's token")),
            Way::Reviewed(reviewer) => {
                let session = reviewer.session(shown, peer(&head.extensions)).await?.ok_or_else(|| {
                    Status::unauthenticated(format!(
                        "the token is wrong, expired or for another audience; \
                         `kubectl create token ACCOUNT --audience {CALLERS}` makes one"
                    ))
                })?;
                admit_reviewed(path, &session).await?
            }
        };
        head.extensions.insert(caller);
        Ok(head)
    }
}

fn peer(extensions: &Extensions) -> Option<IpAddr> {
    let encrypted = extensions.get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
    Some(encrypted.or(extensions.get())?.remote_addr?.ip())
}

fn rule(path: &str) -> Result<(&'static [Role], Option<Right>), Status> {
    table::rule(path).ok_or_else(|| Status::unimplemented("this server offers no such call"))
}

pub(crate) fn is_for_callers(path: &str) -> bool {
    table::rule(path).is_some_and(|(_, right)| right.is_some())
}

pub(crate) fn not_for_callers(path: &str) -> Status {
    Status::permission_denied(format!("{path} is only for this server's own services"))
}

fn admit_trusted(path: &str, here: &[Role]) -> Result<Caller, Status> {
    let (roles, right) = rule(path)?;
    // Roles that run here have their own way to the library, so over the port their calls could only be forgeries.
    let to_library = path.starts_with("/preflight.v1.LibraryService/");
    if to_library && right.is_none() && roles.iter().all(|role| here.contains(role)) {
        return Err(not_for_callers(path));
    }
    Ok(Caller::Trusted)
}

async fn admit_reviewed(path: &str, session: &Session) -> Result<Caller, Status> {
    let (roles, right) = rule(path)?;
    let (name, audiences) = (session.name(), &session.user.audiences);
    if audiences.iter().any(|audience| audience != CALLERS) {
        for &role in roles {
            if session.may(role.right()).await? {
                return Ok(Caller::Service(role));
            }
        }
    }
    let refusal = match right {
        Some(right) if audiences.iter().any(|audience| audience == CALLERS) => {
            if session.may(right).await? {
                let host_access = right == table::DERIVE && session.may(table::HOST_ACCESS).await?;
                return Ok(Caller::Outside(Grant { host_access, caller_namespace: Some(home_of(name).to_owned()) }));
            }
            format!("{name} lacks the right `{right}`; a RoleBinding in Preflight's own namespace grants it")
        }
        Some(_) => format!("{name} may not call {path} as a service; callers show a token for the audience {CALLERS}"),
        None => format!("{name} may not call {path}, which is only for certain of Preflight's own services"),
    };
    tracing::info!("refused: {refusal}");
    Err(Status::permission_denied(refusal))
}

/// A service account's namespace. Any other user has none, and gets a name that no namespace can have.
fn home_of(user: &str) -> &str {
    let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    account.map_or("(none)", |(namespace, _)| namespace)
}

/// Holds a request's options to what its caller may ask. Only the generator's word on a caller's rights is taken.
pub fn vet(call: &Extensions, options: &mut Option<Options>) -> Result<(), Status> {
    let options = options.get_or_insert_default();
    match call.get() {
        None | Some(Caller::Service(Role::Generator)) => {}
        Some(Caller::Trusted | Caller::Service(_)) => options.grant = None,
        Some(Caller::Outside(_)) if options.reservation.is_some() => {
            return Err(Status::permission_denied(
                "only the controller may set options.reservation, which skips the queue",
            ));
        }
        Some(Caller::Outside(grant)) => options.grant = Some(grant.clone()),
    }
    Ok(())
}
