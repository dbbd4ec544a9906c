//! The broker.
mod config;
mod host;
#[cfg(test)]
mod sim;
mod stored;
