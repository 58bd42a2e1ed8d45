//! A write stores what was sent, or is refused with the column's name.
