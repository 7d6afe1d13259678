//! `preflight library export` and `import`.

mod archive;
mod export;
mod import;

pub use self::{export::export, import::import};
