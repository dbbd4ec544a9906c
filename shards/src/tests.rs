//! The hazards of the ring and of memory.
