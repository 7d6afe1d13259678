//! Parses bash and edits it in place.
