//! Real MaxText, from manifest to verdict.
