//! The handshake and the channel, on simulated machines.
