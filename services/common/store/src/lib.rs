//! Storage for the library.
