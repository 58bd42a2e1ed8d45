//! Where Postgres is, and how to open a connection to it.
//!
//! An address is read as libpq reads it. Each parameter takes effect or is refused by name, and no
//! message quotes a password.

mod bridge;
mod host;
mod parameters;
mod socket;
mod syntax;
mod tls;

use std::sync::Arc;

use self::host::HostOptions;
pub use self::host::{Host, Startup};
use self::parameters::{Pairs, Parameters};
use self::socket::ServerAddress;
use crate::postgres::Error;

/// What is wrong with an address, and its fix.
type BadAddress = String;

/// The hosts of a URL or a `key=value` string, in the order given. There is at least one. It also reads the `PG*`
/// variables, and the files that they or the address name.
pub fn parse(text: &str) -> Result<Vec<Host>, BadAddress> {
    hosts_of(syntax::parse(text)?)
}

/// The same with the user and the password of the address `login`.
pub fn parse_with_login(text: &str, login: &str) -> Result<Vec<Host>, BadAddress> {
    let is_of_login = |(name, _): &(String, String)| name == "user" || name == "password";
    let own = syntax::parse(text)?.into_iter().filter(|pair| !is_of_login(pair));
    hosts_of(own.chain(syntax::parse(login)?.into_iter().filter(is_of_login)).collect())
}

fn hosts_of(pairs: Pairs) -> Result<Vec<Host>, BadAddress> {
    let parameters = Parameters::new(pairs, |name| std::env::var(name).ok())?;
    let places = ServerAddress::list(&parameters)?;
    let shared = Arc::new(HostOptions::new(&parameters)?);
    places.into_iter().map(|place| Host::new(place, &parameters, shared.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(text: &str) -> Vec<String> {
        parse(text).unwrap().iter().map(Host::to_string).collect()
    }

    #[test]
    fn hosts_are_paired_with_ports_in_order() {
        assert_eq!(hosts("postgres://u:p@a:1,[::1]:2,c/db"), ["a:1", "[::1]:2", "c:5432"]);
        assert_eq!(hosts("host=a,b port=7"), ["a:7", "b:7"]);
        assert_eq!(hosts("postgresql://u:p@/db?host=/run/pg&port=7"), ["/run/pg:7"]);
        assert_eq!(hosts("postgresql://%2Frun%2Fpg:7/db"), ["/run/pg:7"]);
        assert_eq!(hosts("hostaddr=10.0.0.1 port=7"), ["10.0.0.1:7"]);
    }

    #[test]
    fn no_fault_quotes_any_part_of_a_password() {
        for text in [
            "postgres://app:hunter2/x@db/shop",
            "postgres://app:12/hunter2@db/shop",
            "postgres://app:12?hunter2=x@db/shop",
            "postgres://app:12?hunter2=x&y=z@db/shop",
            "postgres://app:hunter2",
            "postgres://app:hunter2%ff@db/shop",
            "postgres://db/shop?password=a&hunter2=b",
            "postgres://db/shop?password=a&hunter2",
            "postgres:app:hunter2@db/shop?sslmode=require",
            "host=db password=a hunter2",
            "host=db password=a hunter2=b",
            "host=db password='hunter2",
            "mysql://app:hunter2@db/shop",
        ] {
            let Err(fault) = parse(text) else { panic!("{text} was taken") };
            assert!(!fault.contains("hunter2"), "{fault}");
        }
    }
}
