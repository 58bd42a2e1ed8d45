//! The command line.

mod check;
pub mod demo;
mod explain;
mod indexes;
mod init;
mod set_up;
mod tour;
mod verify;
