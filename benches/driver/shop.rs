//! A shop's category pages and product pages: their requests, and what plain SQL says they hold.

use crate::table::{BRANDS, CATEGORIES, REVIEWS_OF_A_PRODUCT, Shape, Table};

pub const PAGE_ROWS: usize = 20;
const PAGES_IN_A_CATEGORY: usize = 10;

pub const LISTED: Table = Table { shape: Shape::Listed, ..Table::products(100_000) };
pub const REVIEWED: Table = Table { shape: Shape::Reviewed, ..LISTED };

pub const LISTS_CONFIG: &str = "read = 'public'
    filter = ['category_id']
    sort = ['price']";

pub const DOCUMENTS_CONFIG: &str = "read = 'public'
    embed = ['brands', 'reviews']

    [resources.brands]
    columns = ['id', 'name']
    read = 'public'

    [resources.reviews]
    columns = ['id', 'product_id', 'stars', 'body']
    read = 'public'";

/// One page of one category, in one order.
pub struct Page {
    category: usize,
    direction: &'static str,
    offset: usize,
}

impl Page {
    pub const COUNT: usize = CATEGORIES * PAGES_IN_A_CATEGORY * 2;

    /// Each number from 1 to [`Self::COUNT`] gives a different one.
    pub fn numbered(number: usize) -> Self {
        let (category, rest) = ((number - 1) % CATEGORIES + 1, (number - 1) / CATEGORIES);
        Self { category, direction: ["asc", "desc"][rest % 2], offset: rest / 2 * PAGE_ROWS }
    }

    pub fn path(&self) -> String {
        self.path_in("products", "id,name,price,stock")
    }

    pub fn path_in(&self, resource: &str, select: &str) -> String {
        let Self { category, direction, offset } = self;
        format!(
            "/{resource}?select={select}&category_id=eq.{category}&order=price.{direction}\
             &limit={PAGE_ROWS}&offset={offset}"
        )
    }

    pub fn sql(&self) -> String {
        format!("SELECT json_agg(page) FROM ({}) page", self.rows_in("products", "id, name, price, stock"))
    }

    pub fn rows_in(&self, table: &str, columns: &str) -> String {
        let Self { category, direction, offset } = self;
        format!(
            "SELECT {columns} FROM {table} WHERE category_id = {category}
             ORDER BY price {direction}, id LIMIT {PAGE_ROWS} OFFSET {offset}"
        )
    }
}

pub fn document_path(id: &str) -> String {
    format!("/products/{id}?select=id,name,price,stock,description,brand:brands(name),reviews(id,stars,body)")
}

pub fn document_sql(id: &str) -> String {
    format!(
        "SELECT ((to_jsonb(p) - 'category_id' - 'brand_id') || jsonb_build_object(
                    'brand', (SELECT to_jsonb(b) - 'id' FROM brands b WHERE b.id = p.brand_id),
                    'reviews', (SELECT jsonb_agg(to_jsonb(r) - 'product_id' ORDER BY r.id)
                                FROM reviews r WHERE r.product_id = p.id)))::text
         FROM products p WHERE id = {id}"
    )
}

const NEW_PRICE: &str = "price = 10 + floor(random() * 9000) / 100";

/// A pgbench script: nine updates in ten change a product's stock, and the tenth its price.
pub fn update_stock_or_price(table: &Table) -> String {
    format!(
        "\\set id random(1, {})
         \\if random(1, 10) = 1
             UPDATE products SET {NEW_PRICE} WHERE id = :id;
         \\else
             UPDATE products SET stock = stock + 1 WHERE id = :id;
         \\endif\n",
        table.rows
    )
}

/// A pgbench script that gives new prices to ten products, each in a different category.
pub fn update_ten_prices(table: &Table) -> String {
    format!(
        "\\set first 10 * random(0, {}) + 1
         UPDATE products SET {NEW_PRICE} WHERE id BETWEEN :first AND :first + 9",
        table.rows / 10 - 1
    )
}

/// A pgbench script: of a hundred updates, 89 change a product, ten a review and one a brand.
pub fn update_any_part(table: &Table) -> String {
    let (products, reviews) = (table.rows, table.rows * REVIEWS_OF_A_PRODUCT);
    format!(
        "\\set kind random(1, 100)
         \\if :kind = 1
             \\set id random(1, {BRANDS})
             UPDATE brands SET name = 'Brand ' || floor(random() * 1e6) WHERE id = :id;
         \\elif :kind <= 11
             \\set id random(1, {reviews})
             UPDATE reviews SET stars = stars % 5 + 1 WHERE id = :id;
         \\else
             \\set id random(1, {products})
             UPDATE products SET stock = stock + 1 WHERE id = :id;
         \\endif\n"
    )
}
