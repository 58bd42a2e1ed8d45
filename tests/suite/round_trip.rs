//! What a read serves, a write takes back unchanged, for every type.
