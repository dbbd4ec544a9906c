//! The rules of transactions.
