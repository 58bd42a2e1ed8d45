//! `/status`, and the page that draws it, in a real browser.

use crate::harness::*;

const PHONE: u32 = 360;
const DESKTOP: u32 = 1280;

/// The lowest contrast of any text on the page with what is behind it, in the light scheme and in the dark.
const LOWEST_CONTRAST: &str = "Math.min(...['light', 'dark'].flatMap((scheme) => {
    document.documentElement.style.colorScheme = scheme;
    const canvas = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
    const luminance = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
            .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (element) => {
        const { backgroundColor, opacity } = getComputedStyle(element);
        if (opacity !== '1') throw new Error('text is faded');
        const further = element === document.body ? null : behind(element.parentElement);
        return backgroundColor === 'rgba(0, 0, 0, 0)' ? further : backgroundColor;
    };
    return [...document.querySelectorAll('body *')].filter((element) => element.innerText?.trim()).map((element) => {
        const pair = [getComputedStyle(element).color, behind(element)].map(luminance);
        return Math.max(...pair) / Math.min(...pair);
    });
}))";

#[track_caller]
fn assert_is_readable(browser: &Browser) {
    let contrast = browser.evaluate(LOWEST_CONTRAST);
    assert!(contrast.as_f64() >= Some(4.5), "the lowest contrast is {contrast}");
    let text = browser.text("body");
    assert!(["Error", "undefined", "NaN", "vouch"].iter().all(|word| !text.contains(word)), "{text}");
}

#[test]
fn the_page_draws_traffic_and_follows_an_outage() {
    let mut world = World::with_redis();
    let mut levee = world.levee("");
    let browser = Browser::open(levee.admin_address(), DESKTOP);
    browser.await_text("#verdict", "Fresh");
    meanwhile(
        |_| assert_product(&levee, 7),
        || {
            browser.await_text("#reads .figure", "% answered without Postgres");
            browser.await_text("#latency .figure b", "s");
            browser.await_text("#hot-keys", "/products/7");
            let height = "document.querySelector('#reads .area').getBBox().height";
            eventually("reads are drawn", || browser.evaluate(height).as_f64() > Some(0.0));
        },
    );
    assert_eq!(browser.complaints(), json!([]));

    assert_is_readable(&browser);

    world.redis_mut().kill();
    browser.await_text("#dependencies", "Redis down");
    browser.await_text("#verdict", "Degraded");
    assert_is_readable(&browser);
    levee.kill();
    browser.await_text("#verdict", "Unreachable");
    assert_is_readable(&browser);
}

#[test]
fn a_page_that_is_opened_later_has_figures_for_each_kind_of_request_and_for_each_resource() {
    let world = World::new();
    let levee = world.levee("resources.products.live = true\nresources.products.sort = ['price']");
    for path in ["/products/1", "/products?limit=2"] {
        (0..4).for_each(|_| drop(levee.get(path).is(200)));
    }
    (0..5).for_each(|_| drop(levee.get("/products/junk").is(400)));
    levee.write("PATCH", "/products/500", json!({ "stock": 1 })).is(200);
    levee.write("PATCH", "/products/500", json!({ "stock": -1 })).is(422);

    let browser = Browser::open(levee.admin_address(), DESKTOP);
    browser.await_text("#writes .legend", "applied 1queued 0refused 1failed 0");
    browser.await_text("#requests .legend", "answered 9not found 0refused (4xx) 6rate limited (429) 0");
    browser.await_text("#reads .figure", "8 reads, 75% answered without Postgres");
    let cell = |column: u32| format!("#resources tr:first-child td:nth-child({column})");
    assert_eq!([3, 4].map(|column| browser.text(&cell(column))), ["75% of 4"; 2]);
    assert!(browser.text(&cell(5)).ends_with('s'));
    browser.await_text(&cell(6), "new to this gateway");
    let _stream = levee.watch("/products/1");
    browser.await_text(&cell(7), "1");

    levee.reload(
        &levee.config.clone().with("rate_limit.per_second = 1\nrate_limit.burst = 1\nrate_limit.exempt = []"),
    );
    let limited = (0..9).filter(|_| levee.get("/products/1").status == 429).count();
    assert!(limited > 0);
    browser.await_text("#requests .legend", &format!("rate limited (429) {limited}"));
}

#[test]
fn hot_keys_are_exact_at_low_traffic_and_include_batches() {
    let world = World::new();
    let levee = world.levee("");
    let mut client = levee.client();
    (101..=400).for_each(|id| drop(client.send(format!("/products/{id}")).is(200)));
    (0..20).for_each(|_| drop(client.send("/products/7").is(200)));
    (0..10).for_each(|_| drop(client.send("/products?ids=7,8").is(200)));
    let keys = levee.admin("/status").json()["hot_keys"].take();
    let key = |id: &str, reads: u32| json!({ "resource": "products", "id": id, "recent_reads": reads });
    assert_eq!(keys.as_array().unwrap()[..3], [key("7", 30), key("8", 10), key("101", 1)]);
}

#[test]
fn a_long_key_that_looks_like_markup_is_text_and_fits_a_phone() {
    let world = World::new();
    let tail = "w".repeat(300);
    world.sql(&format!("CREATE TABLE tags (id text PRIMARY KEY); INSERT INTO tags VALUES ('<em>{tail}')"));
    let levee = world.levee("[resources.tags]\ncolumns = ['id']\nread = 'public'");
    let browser = Browser::open(levee.admin_address(), PHONE);
    meanwhile(
        |_| drop(levee.get(format!("/tags/%3Cem%3E{tail}")).is(200)),
        || {
            browser.await_text("#hot-keys", "/tags/<em>www");
            assert_eq!(browser.evaluate("document.querySelectorAll('em').length"), 0);
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), PHONE);
        },
    );
    assert_eq!(browser.complaints(), json!([]));
    let page = levee.admin("/").is(200);
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
}

#[test]
fn hot_keys_never_include_a_private_resources() {
    let world = World::new();
    let levee = world.levee("resources.users.read = 'service'");
    for path in ["/users/3", "/users?ids=3,4", "/products/7"] {
        levee.send(Request::get(path).authorised()).is(200);
    }
    let keys = levee.admin("/status").json()["hot_keys"].take();
    assert_eq!(keys, json!([{ "resource": "products", "id": "7", "recent_reads": 1 }]));
}

#[test]
fn a_lone_request_is_drawn_and_selected_text_stays_selected() {
    let world = World::new();
    let levee = world.levee("");
    let browser = Browser::open(levee.admin_address(), DESKTOP);
    levee.get("/products/1").is(200);
    let drawn = "[...document.querySelectorAll('#latency path:not(.grid)')].some((path) => {
        const { x, y } = path.getBBox();
        return path.isPointInStroke(new DOMPoint(x, y));
    })";
    eventually("its time is drawn", || browser.evaluate(drawn) == true);

    browser.await_text("#resources", "0% of 1");
    let selected = "getSelection().toString()";
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('#resources td'))");
    levee.get("/products/1").is(200);
    browser.await_text("#reads .figure", "2 reads");
    assert_eq!(browser.evaluate(selected), "products");
    browser.evaluate("getSelection().empty()");
    browser.await_text("#resources", "50% of 2");
}

#[test]
fn replicas_have_a_table_only_where_there_are_any() {
    let world = World::new();
    let levee = world.levee("");
    let browser = Browser::open(levee.admin_address(), DESKTOP);
    browser.await_text("#verdict", "Fresh");
    let is_shown = "document.querySelector('#replicas').checkVisibility()";
    assert_eq!(browser.evaluate(is_shown), false);
    let replicas = json!([
        { "name": "near:5432", "is_used": true, "reason": null, "loads": 1200 },
        { "name": "far:5432", "is_used": false, "reason": "it is <b>away</b>", "loads": 0 },
    ]);
    browser.evaluate(&format!(
        "((fetch) => {{
            window.fetch = async (...asked) =>
                Response.json({{ ...(await (await fetch(...asked)).json()), replicas: {replicas} }});
        }})(window.fetch)"
    ));
    browser.await_text("#replicas", "near:5432used1.2K–far:5432not used0it is <b>away</b>");
    assert_eq!(browser.evaluate(is_shown), true);
}
