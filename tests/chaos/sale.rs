//! Sales: more buyers than stock, on all gateways at once, and then a count of what is left.

use std::thread::sleep;
use std::time::Duration;

use crate::harness::{Request, in_parallel, json};
use crate::journal::Count;
use crate::readers::Line;
use crate::sql::Sql;
use crate::stage::GATEWAYS;
use crate::trial::Trial;

const STOCK: i64 = 12;
const BUYERS: usize = 2 * GATEWAYS;
const ORDERS_EACH: usize = 4;
/// Few, so that a sale meets what an earlier one left in Redis.
const SHELVES: u64 = 3;

/// How one order ended.
#[derive(Debug, PartialEq)]
enum Order {
    Sold { left: i64 },
    Refused,
    Unknown,
}

pub fn hold_sales(trial: &Trial) {
    let mut sql = Sql::new(&trial.stage);
    for shelf in (0..SHELVES).cycle().take_while(|_| trial.goes_on()) {
        sleep(Duration::from_millis(200));
        // A failover loses sales along with their decrements, so none may come in the middle.
        let _turn = trial.writing.read();
        let restock = format!(
            "INSERT INTO tickets VALUES ({shelf}, {STOCK}) ON CONFLICT (id) DO UPDATE SET stock = {STOCK}"
        );
        if sql.run(&restock).is_err() {
            continue;
        }
        let began = trial.journal.now();
        let orders = in_parallel(BUYERS, |buyer| buy(trial, buyer % GATEWAYS, shelf));
        let orders: Vec<_> = orders.into_iter().flatten().collect();
        // The lock waits for any order that may still commit.
        let counted = sql.run(&format!("SELECT stock FROM tickets WHERE id = {shelf} FOR UPDATE"));
        let left = counted.ok().map(|rows| rows[0].parse().unwrap());
        if let Err(charge) = audit(&orders, left) {
            let timeline = vec![
                (began, format!("ticket {shelf} is stocked with {STOCK}")),
                (trial.journal.now(), format!("Postgres has {left:?} left after {orders:?}")),
            ];
            trial.journal.convict(charge, timeline);
        }
    }
}

fn buy(trial: &Trial, gateway: usize, shelf: u64) -> Vec<Order> {
    let Some(mut line) = Line::open(trial, gateway) else { return Vec::new() };
    let path = format!("/tickets/{shelf}");
    let decrement =
        Request::new("POST", &format!("{path}/stock/decrement")).authorised().json(json!({ "by": 1 }));
    let order = |_| match line.send(decrement.clone()) {
        Some(reply) if reply.status == 200 => {
            let left = reply.json()["stock"].as_i64().unwrap();
            trial.journal.add(Count::Sold, 1);
            let shown = line.send(&path).filter(|shown| shown.status != 503);
            if let Some(shown) = shown.filter(|shown| shown.json()["stock"].as_i64().is_none_or(|n| n > left))
            {
                let event =
                    format!("{} left {left} of ticket {shelf}, then answered {shown:?}", line.instance);
                let charge = "invariant 3: an instance served the stock from before its own sale";
                trial.journal.convict(charge, vec![(trial.journal.now(), event)]);
            }
            Order::Sold { left }
        }
        Some(reply) if reply.status == 409 => Order::Refused,
        Some(reply) if reply.status != 503 => panic!("a decrement was answered {reply:?}"),
        _ => Order::Unknown,
    };
    (0..ORDERS_EACH).map(order).collect()
}

/// `left` is `None` if Postgres went down before the count.
fn audit(orders: &[Order], left: Option<i64>) -> Result<(), &'static str> {
    let item = |order: &Order| if let Order::Sold { left } = order { Some(*left) } else { None };
    let mut items: Vec<_> = orders.iter().filter_map(item).collect();
    items.sort_unstable();
    let unknown = orders.iter().filter(|order| **order == Order::Unknown).count();
    if items.windows(2).any(|pair| pair[0] == pair[1]) || items.iter().any(|item| !(0..STOCK).contains(item))
    {
        return Err("oversold: an item was sold twice, or was never in stock");
    }
    match left.map(|left| (left, STOCK - left - items.len() as i64)) {
        Some((..0, _)) => Err("oversold: the stock is below zero"),
        Some((_, ..0)) => Err("invariant 6: an acknowledged sale is not in Postgres"),
        Some((_, unexplained)) if unexplained > unknown as i64 => {
            Err("stock was taken for an order that was refused")
        }
        _ => Ok(()),
    }
}

#[test]
fn an_audit_allows_for_unknown_orders_and_nothing_else() {
    let orders = [Order::Sold { left: STOCK - 1 }, Order::Unknown, Order::Refused];
    let passes = |gone| audit(&orders, Some(STOCK - gone)).is_ok();
    assert_eq!([0, 1, 2, 3].map(passes), [false, true, true, false]);
    assert!(audit(&[Order::Sold { left: 3 }, Order::Sold { left: 3 }], None).is_err());
}
