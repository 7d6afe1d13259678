//! Serving, clients, retries, trace propagation and proto conversions.
//!
//! Services are gathered in [`Services`], and then either called in memory or served on a port. Callers hold a
//! [`Channel`] both ways:
//!
//! ```text
//! let library = Services::default().library(library).into_channel().library();
//! let library = Channel::remote("https://library:50051", &credentials)?.library();
//! let channel = Services::default().with(AnyServiceServer::new(service)).into_channel();
//! let client = AnyServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
//! ```

pub mod access;
mod auth;
mod balance;
mod channel;
pub mod convert;
mod deadline;
pub mod ending;
mod health;
pub mod lease;
pub mod metrics;
mod observe;
mod relay;
mod remote;
mod retry;
mod server;
pub mod status;
pub mod tls;
pub mod trace;
mod watched;

pub use auth::{InvalidToken, Token};
pub use channel::{Channel, CheckerClient, GeneratorClient, LibraryClient};
pub use health::Health;
pub use remote::{AddressError, Credentials, is_local};
pub use retry::repeatable;
pub use server::{Server, ServerError, Services};
pub use tls::{Authority, Identity};
pub use watched::FileError;

/// The largest message that is received: room for a source, a candidate and a recipe, each at its own limit.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Room for a usual derivation in one HTTP/2 frame, since each frame takes a write of its own.
const MAX_FRAME_BYTES: u32 = 256 << 10;

type Request = http::Request<tonic::body::Body>;
type Response = http::Response<tonic::body::Body>;
type Reply = futures::future::BoxFuture<'static, Result<Response, tonic::Status>>;
