//! The manual, and the pages that Levee serves. Most of these need a browser.

mod api_page;
pub mod manual;
mod shop;
mod status_outages;
mod status_page;
mod status_shapes;
