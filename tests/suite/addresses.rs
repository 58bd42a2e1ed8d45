//! Connection strings: what libpq takes works, or the message names the part.
