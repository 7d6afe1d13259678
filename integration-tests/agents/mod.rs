//! The two agents, from transcripts and loopback models.
