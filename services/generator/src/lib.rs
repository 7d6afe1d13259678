//! The generator service: from a production manifest to a verified preflight.
