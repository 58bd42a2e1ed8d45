//! The tables that workloads read. All begin with the same five columns, and differ in key, width and length.

pub const CATEGORIES: usize = 500;
pub const BRANDS: usize = 1_000;
pub const REVIEWS_OF_A_PRODUCT: usize = 5;

/// An index for each order of a category page, so that no contender sorts.
const INDEXES: &str = "CREATE INDEX ON products (category_id, price, id);
    CREATE INDEX ON products (category_id, price DESC, id)";

#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    pub rows: usize,
    /// The size of a row as JSON, give or take the digits of its key.
    pub bytes: usize,
    pub shape: Shape,
}

#[derive(Clone, Copy)]
pub enum Shape {
    IntegerKey,
    UuidKey,
    TextKey,
    /// `products`, with its stock summed from a second table.
    View,
    /// `products`, at 20 ms a row.
    SlowView,
    /// With a category and a brand, and the indexes of category pages.
    Listed,
    /// With a category and a brand, and the tables `brands` and `reviews`.
    Reviewed,
    /// The same, with the indexes of category pages, and with views that make the same pages as embedding does.
    Viewed,
}

const VIEWS: &str = "CREATE VIEW cards AS
        SELECT p.id, p.name, p.price, p.stock, p.category_id, b.name AS brand
        FROM products p LEFT JOIN brands b ON b.id = p.brand_id;
    CREATE VIEW pages AS
        SELECT p.id, p.name, p.price, p.stock, p.description, b.name AS brand,
               (SELECT json_agg(json_build_object('id', r.id, 'stars', r.stars, 'body', r.body) ORDER BY r.id)
                FROM reviews r WHERE r.product_id = p.id) AS reviews
        FROM products p LEFT JOIN brands b ON b.id = p.brand_id";

/// What a row takes with an empty description.
const BARE_ROW_BYTES: usize = 80;

impl Table {
    pub const fn products(rows: usize) -> Self {
        Self { name: "products", rows, bytes: 440, shape: Shape::IntegerKey }
    }

    pub const fn twin(self, name: &'static str, shape: Shape) -> Self {
        Self { name, shape, ..self }
    }

    pub fn create(&self) -> String {
        match self.shape {
            Shape::IntegerKey => self.create_table("n::bigint"),
            Shape::UuidKey => self.create_table("md5(n::text)::uuid"),
            Shape::TextKey => self.create_table("'red-running-shoes-' || n"),
            Shape::Listed => format!("{}; {}", self.create_table("n::bigint"), INDEXES),
            Shape::Reviewed => {
                format!("{}; {}", self.create_table("n::bigint"), create_brands_and_reviews(self.rows))
            }
            Shape::Viewed => {
                format!("{}; {INDEXES}; {VIEWS}", self.twin(self.name, Shape::Reviewed).create())
            }
            Shape::View => format!(
                "CREATE TABLE shelves AS SELECT id AS product_id, units FROM products, generate_series(1, 2) units;
                 CREATE INDEX ON shelves (product_id);
                 {}",
                self.create_view("(SELECT sum(units) FROM shelves WHERE product_id = id)")
            ),
            Shape::SlowView => format!(
                "CREATE FUNCTION nap(float8) RETURNS void IMMUTABLE LANGUAGE internal AS 'pg_sleep';
                 CREATE FUNCTION slowly(n integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql
                     AS 'BEGIN PERFORM nap(0.02); RETURN n; END';
                 {}",
                self.create_view("slowly(stock)")
            ),
        }
    }

    fn create_table(&self, id: &str) -> String {
        let Self { name, rows, .. } = self;
        let width = self.bytes.saturating_sub(BARE_ROW_BYTES);
        let description = match width {
            0 => "''::text".into(),
            // A long run of one hash would compress to nothing, in Postgres and in Redis.
            2000.. => {
                format!("(SELECT string_agg(md5(n || '.' || i), '') FROM generate_series(1, {width} / 32) i)")
            }
            _ => format!("rpad('', {width}, md5(n::text))"),
        };
        // Each run of 500 products has one of every category, and a category's products seldom share a price.
        let more = match self.is_of_shop() {
            true => format!(
                ", (n - 1 + (n - 1) / {CATEGORIES}) % {CATEGORIES} + 1 AS category_id, n % {BRANDS} + 1 AS brand_id"
            ),
            false => String::new(),
        };
        format!(
            "CREATE TABLE {name} AS
                 SELECT {id} AS id, 'Product ' || n AS name, (n % 9000 * 0.01 + 10)::numeric(10, 2) AS price,
                        1000 AS stock, {description} AS description{more}
                 FROM generate_series(1, {rows}) n;
             ALTER TABLE {name} ADD PRIMARY KEY (id)"
        )
    }

    fn create_view(&self, stock: &str) -> String {
        format!(
            "CREATE VIEW {} AS SELECT id, name, price, {stock} AS stock, description FROM products",
            self.name
        )
    }

    fn is_of_shop(&self) -> bool {
        matches!(self.shape, Shape::Listed | Shape::Reviewed | Shape::Viewed)
    }

    /// Its columns after the first five, as they continue a TOML array.
    pub fn more_columns(&self) -> &'static str {
        if self.is_of_shop() { r#", "category_id", "brand_id""# } else { "" }
    }

    pub fn has_views(&self) -> bool {
        matches!(self.shape, Shape::View | Shape::SlowView | Shape::Viewed)
    }

    /// A query for its keys, where they are not the numbers from 1.
    pub fn key_query(&self) -> Option<String> {
        matches!(self.shape, Shape::UuidKey | Shape::TextKey).then(|| format!("SELECT id FROM {}", self.name))
    }
}

/// The reviews of a product lie apart, as they would if they had come over time.
fn create_brands_and_reviews(products: usize) -> String {
    format!(
        "CREATE TABLE brands AS SELECT n AS id, 'Brand ' || n AS name FROM generate_series(1, {BRANDS}) n;
         ALTER TABLE brands ADD PRIMARY KEY (id);
         ALTER TABLE products ADD FOREIGN KEY (brand_id) REFERENCES brands;
         CREATE TABLE reviews AS
             SELECT n AS id, (n % {products} + 1)::bigint AS product_id, n % 7 % 5 + 1 AS stars,
                    rpad('', 80, md5(n::text)) AS body
             FROM generate_series(1, {products} * {REVIEWS_OF_A_PRODUCT}) n;
         ALTER TABLE reviews ADD PRIMARY KEY (id), ADD FOREIGN KEY (product_id) REFERENCES products;
         CREATE INDEX ON reviews (product_id, id)"
    )
}
