//! The lists and joined documents that are asked for, and what a reply to each claims of the rows.

use fastrand::Rng;
use serde::Deserialize;

use crate::checker::version;
use crate::harness::{Reply, Request};
use crate::history::Value;
use crate::shop::{Place, SHELVES, WEIGHTS, is_shelf, pick_row};
use crate::snapshot::{Claim, Order, Page, Selection, Shown};

#[derive(Debug)]
pub enum Query {
    List {
        selection: Selection,
        is_counted: bool,
        embeds_shelf: bool,
        from: Origin,
    },
    /// With some of its products.
    Shelf {
        id: u64,
        selection: Selection,
    },
    /// With its shelf.
    Product {
        id: u64,
        from: Origin,
    },
}

/// What joins a product to its shelf. The last two need lookups, which race with the writers who move products.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    Embedding,
    View,
    Function,
}

/// A product or a shelf, with whatever it embeds.
#[derive(Deserialize)]
struct Row {
    id: u64,
    name: String,
    #[serde(flatten)]
    place: Place,
    shelf: Option<Box<Row>>,
    #[serde(default)]
    products: Vec<Row>,
}

impl Query {
    pub fn any(rng: &mut Rng) -> Self {
        let (id, shelf) = (pick_row(rng), rng.u64(SHELVES));
        Self::near(id, shelf, rng)
    }

    /// One that a write to the row `id`, on `shelf`, may well change.
    pub fn near(id: u64, shelf: u64, rng: &mut Rng) -> Self {
        let selection = Selection {
            shelves: vec![shelf],
            least_weight: if rng.u8(..3) == 0 { WEIGHTS / 3 } else { 0 },
            is_only_active: rng.bool(),
            order: rng.choice([Order::Key, Order::Lightest, Order::Heaviest]).unwrap(),
            offset: rng.choice([0, 0, 2, 4]).unwrap(),
            limit: rng.choice([2, 2, 2, 20]).unwrap(),
        };
        let from =
            rng.choice([Origin::Embedding, Origin::Embedding, Origin::View, Origin::Function]).unwrap();
        let shelves = match rng.u8(..11) {
            0 | 10 if !is_shelf(id) => return Self::Product { id, from },
            0..3 => return Self::Shelf { id: shelf, selection },
            3 => Vec::new(),
            4 => vec![shelf, rng.u64(SHELVES)],
            _ => vec![shelf],
        };
        Self::List {
            selection: Selection { shelves, ..selection },
            is_counted: rng.u8(..3) == 0,
            embeds_shelf: rng.u8(..3) == 0 || from != Origin::Embedding,
            from,
        }
    }

    /// `name` is the column in which the gateway serves a product's name.
    pub fn path(&self, name: &str) -> String {
        let product = format!("id,name:{name},shelf_id,weight,is_active");
        let with_shelf = format!("{product},shelf:shelves(id,name)");
        match self {
            Self::Product { id, from: Origin::Embedding } => format!("/products/{id}?select={with_shelf}"),
            Self::Product { id, .. } => format!("/shelved/{id}"),
            Self::Shelf { id, selection } => {
                format!(
                    "/shelves/{id}?select=id,name,products({product}){}",
                    parameters(selection, "products.")
                )
            }
            Self::List { selection, embeds_shelf, from, .. } => {
                let pin = match &selection.shelves[..] {
                    [] => String::new(),
                    [shelf] => format!("&shelf_id=eq.{shelf}"),
                    shelves => {
                        let shelves: Vec<_> = shelves.iter().map(u64::to_string).collect();
                        format!("&shelf_id=in.({})", shelves.join(","))
                    }
                };
                let select = if *embeds_shelf { with_shelf } else { product };
                let parameters = parameters(selection, "");
                match (from, &selection.shelves[..]) {
                    (Origin::Embedding, _) => format!("/products?select={select}{pin}{parameters}"),
                    // The key ends the order of a view's list, and a function has none.
                    (Origin::Function, [shelf]) if selection.order == Order::Key => {
                        format!("/rpc/on_shelf?wanted={shelf}&order=id{parameters}")
                    }
                    (Origin::Function, [shelf]) => {
                        format!("/rpc/on_shelf?wanted={shelf}{}", parameters.replace("&offset", ",id&offset"))
                    }
                    _ => format!("/shelved?select=*{pin}{parameters}"),
                }
            }
        }
    }

    pub fn is_of_sql(&self) -> bool {
        matches!(self, Self::List { from, .. } | Self::Product { from, .. } if *from != Origin::Embedding)
    }

    pub fn request(&self, name: &str) -> Request {
        let request = Request::get(&self.path(name));
        match self {
            Self::List { is_counted: true, .. } => request.header("Prefer", "count=exact"),
            _ => request,
        }
    }

    /// `None` if the reply is no answer to the query, whatever the rows were.
    pub fn claim(&self, reply: &Reply) -> Option<Claim> {
        let row = |id| {
            serde_json::from_str::<Row>(&reply.body).ok().filter(|row| reply.status == 200 && row.id == id)
        };
        match self {
            &Self::Product { id, .. } if reply.status == 404 => {
                Some(Claim { shown: vec![Shown { id, value: Value(None), place: None }], page: None })
            }
            Self::Product { id, .. } => Some(Claim { shown: shown(&[row(*id)?], true)?, page: None }),
            Self::Shelf { id, selection } => {
                let shelf = row(*id)?;
                let mut shown = shown(&shelf.products, false)?;
                shown.push(shelf.shown()?);
                Some(Claim { shown, page: Some(page(selection, &shelf.products)?) })
            }
            Self::List { selection, is_counted, embeds_shelf, .. } => {
                let products: Vec<Row> = match reply.status {
                    200 | 206 => serde_json::from_str(&reply.body).ok()?,
                    416 if *is_counted => Vec::new(),
                    _ => return None,
                };
                let total = reply.header("content-range")?.split_once('/')?.1.parse().ok();
                let mut page = page(selection, &products)?;
                (page.total, page.has_more) = (total, Some(reply.header("link").is_some()));
                let claim = Claim { shown: shown(&products, *embeds_shelf)?, page: Some(page) };
                (total.is_some() == *is_counted).then_some(claim)
            }
        }
    }
}

/// All of a selection but its shelves. Each parameter's name begins with `prefix`.
fn parameters(selection: &Selection, prefix: &str) -> String {
    let Selection { least_weight, is_only_active, order, offset, limit, .. } = *selection;
    let parameters = [
        (least_weight > 0).then(|| format!("weight=gte.{least_weight}")),
        is_only_active.then(|| "is_active=eq.true".into()),
        (order == Order::Lightest).then(|| "order=weight".into()),
        (order == Order::Heaviest).then(|| "order=weight.desc".into()),
        Some(format!("offset={offset}")),
        Some(format!("limit={limit}")),
    ];
    parameters.iter().flatten().map(|parameter| format!("&{prefix}{parameter}")).collect()
}

fn page(selection: &Selection, products: &[Row]) -> Option<Page> {
    Page::new(selection.clone(), products.iter().map(|product| (product.id, product.place)))
}

/// The products, and the shelf of each if they should embed it.
fn shown(products: &[Row], embeds_shelf: bool) -> Option<Vec<Shown>> {
    let mut shown = Vec::new();
    for product in products {
        if product.shelf.as_ref().map(|shelf| shelf.id) != product.place.shelf_id.filter(|_| embeds_shelf) {
            return None;
        }
        for row in [product].into_iter().chain(product.shelf.as_deref()) {
            shown.push(row.shown()?);
        }
    }
    Some(shown)
}

impl Row {
    fn shown(&self) -> Option<Shown> {
        let place = (!is_shelf(self.id)).then_some(self.place);
        Some(Shown { id: self.id, value: Value(Some(version(&self.name)?)), place })
    }
}
