//! The demo's shop front, in a browser.

use std::time::{Duration, Instant};

use crate::commands::demo::Demo;
use crate::harness::*;

const PHONE: u32 = 360;
const DESKTOP: u32 = 1280;

fn open(demo: &Demo, query: &str, width: u32) -> Browser {
    let browser = Browser::open_url(&format!("{}{query}", demo.shop()), width);
    browser.await_text("#state", "Live");
    browser
}

const POST: &str = "#review-form [type=submit]";

/// The page of product 42, signed in.
fn open_review_form(demo: &Demo) -> Browser {
    let browser = open(demo, "?product=42", PHONE);
    browser.click("#sign-in");
    browser.await_text("#user", &demo.sql("SELECT name FROM users WHERE id = 7"));
    browser
}

fn post_review(browser: &Browser, stars: &str, body: &str) {
    enter(browser, "#stars", stars);
    enter(browser, "#body", body);
    browser.click(POST);
}

/// The texts of those that were posted in this test.
fn new_reviews(demo: &Demo) -> String {
    demo.sql("SELECT body FROM reviews WHERE created > now() - interval '1 hour' ORDER BY id")
}

/// The next review reaches Levee. Its `reply` then passes through these statements, as through a bad network.
fn disturb_next_reply(browser: &Browser, statements: &str) {
    browser.evaluate(&format!(
        "((real) => {{ window.fetch = async (url, options) => {{
             if (!url.endsWith('/reviews')) return real(url, options);
             window.fetch = real;
             const reply = await real(url, options);
             {statements};
             return reply;
         }} }})(fetch)"
    ));
}

fn search(browser: &Browser, words: &str) {
    enter(browser, "#search", words);
    browser.click("search button");
    browser.await_text("h1", words);
    browser.await_text("#state", "Live");
}

fn watches_of(demo: &Demo, resource: &str) -> u32 {
    let metrics = Client::connect(demo.admin_address()).unwrap().send("/metrics").body;
    let series = format!("levee_streams{{resource={resource:?}}} ");
    metrics.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
}

fn value_of(browser: &Browser, selector: &str) -> Value {
    browser.evaluate(&format!("document.querySelector({selector:?}).value"))
}

fn is_shown(browser: &Browser, selector: &str) -> bool {
    browser.evaluate(&format!("document.querySelector({selector:?}).checkVisibility()")) == true
}

fn enter(browser: &Browser, selector: &str, text: &str) {
    browser.evaluate(&format!("document.querySelector({selector:?}).value = {text:?}"));
}

fn names(browser: &Browser) -> String {
    let names = "[...document.querySelectorAll('.card .name')].map((name) => name.textContent).join('\\n')";
    browser.evaluate(names).as_str().unwrap().into()
}

#[track_caller]
fn await_names(browser: &Browser, expected: &str) {
    assert!(!expected.is_empty());
    eventually(&format!("the page shows {expected}"), || names(browser) == expected);
}

#[track_caller]
fn assert_fits_without_complaints(browser: &Browser, width: u32) {
    assert!(browser.evaluate("document.documentElement.scrollWidth").as_u64().unwrap() <= width.into());
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
fn the_shop_reorders_when_a_price_changes_and_says_when_it_may_be_out_of_date() {
    let mut demo = Demo::start(&[]);
    let browser = open(&demo, "?category=2&order=price", DESKTOP);
    let cheapest = "SELECT name FROM products WHERE category = 2 ORDER BY price, id LIMIT 12";
    let before = demo.sql(cheapest);
    assert_eq!(names(&browser), before);
    assert_eq!((browser.text("h1"), browser.text("#notice")), ("Tables".into(), String::new()));

    browser.evaluate("document.querySelector('.card .name').focus()");
    demo.sql("UPDATE products SET price = 1.25 WHERE id = 42");
    browser.await_text(".card .price", "€1.25");
    let after = demo.sql(cheapest);
    assert_ne!(after, before);
    assert_eq!(names(&browser), after);
    assert_eq!(browser.text(":focus"), before.lines().next().unwrap());

    demo.sql("UPDATE brands SET name = 'Renamed' WHERE id = (SELECT brand FROM products WHERE id = 42)");
    browser.await_text(".card .brand", "Renamed");
    demo.sql("DELETE FROM products WHERE category = 9");
    browser.await_text("#categories a", "Decoration");

    demo.stop_postgres();
    browser.await_text("#notice", "cannot be checked just now");
    assert_eq!(names(&browser), after);

    // A page that is opened in the outage shows what is cached, under the same notice.
    browser.visit(&format!("{}?category=2&order=price", demo.shop()));
    browser.await_text(".card .price", "€1.25");
    browser.await_text("h1", "Tables");
    assert!(browser.text("#notice").contains("cannot be checked just now"));
    assert_fits_without_complaints(&browser, DESKTOP);

    // One that is not cached says so, and no notice has Levee's words for developers.
    for page in ["?category=3", "?product=77"] {
        browser.visit(&format!("{}{page}", demo.shop()));
        browser.await_text("#placeholder", "We cannot load this page just now");
        assert!(is_shown(&browser, "#placeholder"));
        let notice = "Prices and stock cannot be checked just now, so this page may be out of date.";
        assert_eq!(browser.text("#notice"), notice);
    }

    demo.stop();
    browser.await_text("#notice", "The connection is lost");
}

#[test]
fn a_shopper_searches_sorts_and_pages_on_a_phone() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "", PHONE);
    search(&browser, "copper kettle");
    browser.click("#orders [href*='price.desc']");
    for page in 0..4 {
        let expected = demo.sql(&format!(
            "SELECT name FROM products WHERE name LIKE '%copper kettle' \
             ORDER BY price DESC, id LIMIT 12 OFFSET {page} * 12"
        ));
        await_names(&browser, &expected);
        if page < 3 {
            browser.click("#next");
        }
    }
    assert_eq!(browser.text("#page"), "Page 4");
    assert!(is_shown(&browser, "#previous") && !is_shown(&browser, "#next"));
    assert_fits_without_complaints(&browser, PHONE);

    browser.visit(&format!("{}?product=1000000", demo.shop()));
    browser.await_text("h1", "No such product");
    for page in ["?category=lamps", "?product=lamp"] {
        browser.visit(&format!("{}{page}", demo.shop()));
        browser.await_text("#placeholder", "Its address may be wrong");
        assert_eq!(browser.text("#notice"), "This page cannot be shown.");
    }
}

#[test]
fn a_review_that_holds_html_is_shown_as_text_and_a_fault_at_its_input() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "?product=42", PHONE);
    demo.sql("UPDATE products SET stock = 2 WHERE id = 42");
    browser.await_text(".stock", "Only 2 left");

    browser.click("#sign-in");
    let name = demo.sql("SELECT name FROM users WHERE id = 7");
    browser.await_text("#user", &name);
    let html = format!("<img src=x onerror=alert(1)><b>{}</b>", "wide".repeat(40));
    enter(&browser, "#stars", "4");
    enter(&browser, "#body", &html);
    browser.click(POST);
    browser.await_text("#reviews .body", &html);
    browser.await_text("#outcome", "Thank you");
    assert!(browser.text("#reviews .author").starts_with(&name));
    assert_eq!(browser.text("#reviews .stars"), "★★★★☆");
    assert_eq!(browser.evaluate("document.querySelectorAll('#reviews :is(img, b)').length"), 0);
    assert_fits_without_complaints(&browser, PHONE);

    enter(&browser, "#body", "I gave no rating.");
    browser.click(POST);
    browser.await_text("#outcome", "not posted");
    assert_eq!(browser.text("#stars-error"), "Choose a rating.");
    assert_eq!(browser.text("#body-error"), "");
    assert_eq!(browser.evaluate("document.querySelector('[aria-invalid=true]:focus').id"), "stars");
}

#[test]
fn a_review_is_stored_once_after_a_double_click_or_a_lost_reply() {
    let demo = Demo::start(&[]);
    let browser = open_review_form(&demo);
    enter(&browser, "#stars", "5");
    enter(&browser, "#body", "Clicked twice.");
    // One more click comes before the reply, and another after it.
    browser.evaluate(&format!("[1, 2].forEach(() => document.querySelector({POST:?}).click())"));
    browser.await_text("#outcome", "Thank you");
    browser.click(POST);
    assert_eq!(browser.text("#outcome"), "Thank you. Your review is posted.");

    for (first, again, outcome) in
        [("Lost.", "Lost.", "Thank you"), ("Draft.", "Edited.", "before you changed it")]
    {
        disturb_next_reply(&browser, "throw new TypeError('Failed to fetch')");
        post_review(&browser, "4", first);
        browser.await_text("#outcome", "We could not confirm");
        assert_eq!(value_of(&browser, "#body"), first);
        post_review(&browser, "4", again);
        browser.await_text("#outcome", outcome);
    }
    assert_eq!(new_reviews(&demo), "Clicked twice.\nLost.\nDraft.");
}

#[test]
fn a_blank_or_endless_review_is_refused_and_a_slow_one_shows_progress_and_erases_nothing() {
    let demo = Demo::start(&[]);
    let browser = open_review_form(&demo);
    for body in [String::new(), " \n ".into(), "x".repeat(2001), "x".repeat(100_000), "x".repeat(2 << 20)] {
        post_review(&browser, "3", &body);
        browser.await_text("#outcome", "Your review was not posted.");
        assert_eq!(browser.text("#body-error"), "Write a few words, and no more than 2,000 characters.");
    }

    disturb_next_reply(&browser, "await new Promise((resolve) => { window.deliver = resolve })");
    post_review(&browser, "3", "Slow.");
    eventually("the reply is held", || browser.evaluate("'deliver' in window") == true);
    assert_eq!(browser.text("#outcome"), "Posting your review…");
    enter(&browser, "#body", "Typed meanwhile.");
    browser.evaluate("deliver()");
    browser.await_text("#outcome", "Thank you");
    assert_eq!(
        (value_of(&browser, "#body"), new_reviews(&demo)),
        ("Typed meanwhile.".into(), "Slow.".into())
    );
}

#[test]
fn a_page_stops_saying_live_within_three_seconds_of_a_hung_gateway_and_then_catches_up() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "?product=42", DESKTOP);
    demo.signal(Signal::STOP);
    let bound = Instant::now() + Duration::from_secs(3);
    let mut last_live = Instant::now();
    eventually("the page notices", || {
        let (asked, is_live) = (Instant::now(), browser.text("#state") == "Live");
        last_live = if is_live { asked } else { last_live };
        !is_live
    });
    demo.sql("UPDATE products SET price = 1.25 WHERE id = 42");
    demo.signal(Signal::CONT);
    assert!(last_live < bound, "it said Live for {:?} too long", last_live - bound);
    browser.await_text(".price", "€1.25");
    browser.await_text("#state", "Live");
}

#[test]
fn five_visible_windows_are_all_live_and_leave_a_connection_for_a_review() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "?product=42", DESKTOP);
    for _ in 1..5 {
        browser.open_window(&format!("{}?product=42", demo.shop()));
        browser.await_text("#state", "Live");
    }
    browser.click("#sign-in");
    eventually("the form is offered", || is_shown(&browser, "#review-form"));
    post_review(&browser, "5", "From the fifth window.");
    browser.await_text("#reviews .body", "From the fifth window.");
    eventually("all five are watching", || watches_of(&demo, "products") == 5);
}

#[test]
fn a_click_survives_an_update_between_its_press_and_its_release() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "", DESKTOP);
    browser.evaluate("void (window.before = [...document.querySelectorAll('a')])");
    browser.press(".card .name");
    demo.sql("UPDATE products SET stock = 3, category = 2 WHERE id = 1");
    browser.await_text(".card .stock", "Only 3 left");
    assert_eq!(browser.evaluate("before.every((link) => link.isConnected)"), true);
    browser.release();
    eventually("the product opens", || browser.evaluate("location.search") == "?product=1");
}

#[test]
fn a_reload_and_back_keep_the_scroll_position_and_the_words_of_the_results() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "", PHONE);
    search(&browser, "teapot");
    let await_scroll = |position: u32| {
        browser.await_text("#state", "Live");
        eventually("the page is where it was", || browser.evaluate("scrollY") == position);
    };
    browser.evaluate("scrollTo(0, 600)");
    browser.reload();
    await_scroll(600);
    search(&browser, "mirror");
    await_scroll(0);

    browser.back();
    browser.await_text("h1", "teapot");
    await_scroll(600);
    assert_eq!(value_of(&browser, "#search"), "teapot");
}

#[test]
fn pages_that_are_kept_for_back_hold_no_connection_and_come_back_current() {
    let demo = Demo::start(&[]);
    let browser = Browser::open_with_page_cache(&demo.shop(), DESKTOP);
    for words in ["stool", "desk", "crate", "ladle", "mug", "throw", "teapot"] {
        search(&browser, words);
        eventually("only this page is watching", || watches_of(&demo, "departments") == 1);
    }
    browser.evaluate("window.isKept = true");
    search(&browser, "mirror");
    demo.sql("UPDATE products SET price = 1.25 WHERE name LIKE '%teapot'");

    browser.back();
    browser.await_text(".card .price", "€1.25");
    assert_eq!(
        (browser.evaluate("window.isKept"), value_of(&browser, "#search")),
        (true.into(), "teapot".into())
    );
}

#[test]
fn a_search_takes_curly_quotes_hyphens_brands_and_categories() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "", DESKTOP);
    let placeholder = browser.evaluate("document.querySelector('#search').placeholder");
    for (words, condition) in [
        (placeholder.as_str().unwrap().trim_start_matches("Try "), "name LIKE '%copper kettle'"),
        ("cast-iron", "name LIKE '%cast iron%'"),
        ("Polder & Co", "brand = 1"),
        ("lighting", "category = 7"),
        ("Marsk kitchen -steel", "brand = 3 AND category = 4 AND name NOT LIKE '%steel%'"),
    ] {
        search(&browser, words);
        await_names(
            &browser,
            &demo.sql(&format!("SELECT name FROM products WHERE {condition} ORDER BY id LIMIT 12")),
        );
    }
    search(&browser, "\"(\\ & !");
    assert!(is_shown(&browser, "#nothing"));
}

#[test]
fn paging_reaches_products_past_the_largest_offset_in_each_order_and_comes_back() {
    let demo = Demo::start(&[]);
    demo.sql(r#"INSERT INTO products (name, price) SELECT 'Zuider "jug", (no\' || n / 5, n % 2 * 9000 FROM generate_series(1, 60) n"#);
    let browser = open(&demo, "", DESKTOP);
    for (order, column, sorted) in [
        ("", "id", "id"),
        ("price", "price", "price, id"),
        ("price.desc", "price", "price DESC, id"),
        ("name", "name", "name, id"),
    ] {
        // The link that page 834 has to the next, after 10,008 products.
        let edge = demo.sql(&format!(
            "SELECT json_build_object('order', '{order}', 'page', 835, 'after', id, 'at', {column})
             FROM products ORDER BY {sorted} OFFSET 10007 LIMIT 1"
        ));
        let query = browser.evaluate(&format!("String(new URLSearchParams({edge}))"));
        browser.visit(&format!("{}?{}", demo.shop(), query.as_str().unwrap()));
        for (page, link) in
            [(835, "#next"), (836, "#next"), (837, "#previous"), (836, "#previous"), (835, "")]
        {
            browser.await_text("#page", &format!("Page {page}"));
            let ids = browser.evaluate(
                "[...document.querySelectorAll('.card')].map((card) => card.dataset.id).join('\\n')",
            );
            assert_eq!(
                ids,
                demo.sql(&format!(
                    "SELECT id FROM products ORDER BY {sorted} OFFSET ({page} - 1) * 12 LIMIT 12"
                ))
            );
            if !link.is_empty() {
                browser.click(link);
            }
        }
    }
}

#[test]
fn a_shopper_sees_only_the_orders_that_the_policy_gives_them_and_only_while_signed_in() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "?orders", PHONE);
    let items = || {
        browser
            .evaluate("[...document.querySelectorAll('.item')].map((item) => item.textContent).join('\\n')")
    };
    let await_own = || {
        let own = demo.sql("SELECT item FROM orders WHERE user_id = 7 ORDER BY placed DESC");
        eventually(&format!("the page shows {own}"), || items() == own);
    };
    browser.click("#sign-in");
    browser.await_text(".status", "paid");
    await_own();
    demo.sql("UPDATE orders SET status = 'delivered' WHERE user_id = 7");
    browser.await_text(".status", "delivered");
    demo.sql("UPDATE orders SET user_id = 8 WHERE id = (SELECT max(id) FROM orders WHERE user_id = 7)");
    await_own();
    demo.sql("ALTER POLICY own ON orders USING (false)");
    eventually("the new policy holds", || is_shown(&browser, "#no-purchases"));
    demo.sql("ALTER POLICY own ON orders USING (user_id = 7)");
    await_own();
    browser.click("#sign-out");
    assert_eq!(items(), "");
    browser.await_text("#state", "Live");
    assert_fits_without_complaints(&browser, PHONE);

    browser.evaluate("sessionStorage.setItem('user', JSON.stringify({ name: 'Earlier', token: 'expired' }))");
    browser.reload();
    browser.await_text("#outcome", "Your session has ended");
    browser.await_text("#state", "Live");
    assert!(is_shown(&browser, "#sign-in"));
}
