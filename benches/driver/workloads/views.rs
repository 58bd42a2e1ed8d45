//! What a page costs Postgres when it comes from a view, beside the same page made by embedding.

use anyhow::Result;

use super::reads::changing;
use crate::{
    lab::Lab,
    load::{Ask, Lists},
    race::{Entry, PAGE_LOADS, POSTGRES_TIME, RATE, Updates, race},
    report::{
        Bound::{AtMost, Open},
        Report, Target,
    },
    server::{Program::Levee, Setup},
    shop::{self, PAGE_ROWS, Page},
    table::{Shape, Table},
};

const TABLE: Table = Table { shape: Shape::Viewed, ..shop::REVIEWED };

const VIEWS_CONFIG: &str = "[resources.pages]
    columns = ['id', 'name', 'price', 'stock', 'description', 'brand', 'reviews']
    read = 'public'

    [resources.cards]
    columns = ['id', 'name', 'price', 'stock', 'category_id', 'brand']
    read = 'public'
    filter = ['category_id']
    sort = ['price']";

/// The brand as an embedding gives it.
const BRAND: &str = "json_build_object('name', brand) AS brand";

fn embedded_product(id: usize) -> (String, String) {
    let select = "id,name,price,stock,description,brand:brands(name),reviews(id,stars,body)";
    (
        format!("/products?id=eq.{id}&select={select}"),
        format!("SELECT id, name, price, stock, description, {BRAND}, reviews FROM pages WHERE id = {id}"),
    )
}

fn viewed_product(id: usize) -> (String, String) {
    (format!("/pages?id=eq.{id}"), format!("SELECT * FROM pages WHERE id = {id}"))
}

fn embedded_category(number: usize) -> (String, String) {
    let page = Page::numbered(number);
    (
        page.path_in("products", "id,name,price,stock,brand:brands(name)"),
        page.rows_in("cards", &format!("id, name, price, stock, {BRAND}")),
    )
}

fn viewed_category(number: usize) -> (String, String) {
    let (page, columns) = (Page::numbered(number), "id,name,price,stock,brand");
    (page.path_in("cards", columns), page.rows_in("cards", columns))
}

pub fn views(lab: &mut Lab) -> Result<Report> {
    let resource =
        format!("filter = ['category_id']\nsort = ['price']\n{}\n{VIEWS_CONFIG}", shop::DOCUMENTS_CONFIG);
    let (resource, changing) = (&*resource.leak(), changing(Levee, 200));
    let entry = |name, count, bytes, numbered| Entry {
        label: name,
        ask: Ask::List(Lists { name, count, bytes, total: None, numbered }),
        setup: Setup { table: TABLE, resource, ..changing.setup },
        updates: changing.updates.map(|updates| Updates { script: shop::update_any_part, ..updates }),
        ..changing
    };
    let (product_bytes, category_bytes) = (TABLE.bytes + 600, PAGE_ROWS * 60);
    let entries = [
        entry("products by embedding", TABLE.rows, product_bytes, embedded_product),
        entry("products from a view", TABLE.rows, product_bytes, viewed_product),
        entry("categories by embedding", Page::COUNT, category_bytes, embedded_category),
        entry("categories from a view", Page::COUNT, category_bytes, viewed_category),
    ];
    let targets = entries.chunks(2).flat_map(|pair| {
        [(PAGE_LOADS, AtMost(2.0)), (POSTGRES_TIME, Open), (RATE, Open)]
            .map(|(measure, bound)| Target::new(pair[1].label, measure, bound).times(&[pair[0].label]))
    });
    race(lab, &entries, targets.collect())
}
