//! The broker.
mod host;
mod stored;
