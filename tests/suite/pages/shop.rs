//! The demo's shop front, in a browser.

use crate::commands::demo::Demo;
use crate::harness::*;

const PHONE: u32 = 360;
const DESKTOP: u32 = 1280;

fn open(demo: &Demo, query: &str, width: u32) -> Browser {
    let browser = Browser::open_url(&format!("{}{query}", demo.shop()), width);
    browser.await_text("#state", "Live");
    browser
}

fn click(browser: &Browser, selector: &str) {
    browser.evaluate(&format!("document.querySelector({selector:?}).click()"));
}

fn enter(browser: &Browser, selector: &str, text: &str) {
    browser.evaluate(&format!("document.querySelector({selector:?}).value = {text:?}"));
}

fn names(browser: &Browser) -> String {
    let names = "[...document.querySelectorAll('.card .name')].map((name) => name.textContent).join('\\n')";
    browser.evaluate(names).as_str().unwrap().into()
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
    browser.visit(&format!("{}?category=2&order=price&page=1", demo.shop()));
    browser.await_text(".card .price", "€1.25");
    browser.await_text("h1", "Tables");
    assert!(browser.text("#notice").contains("cannot be checked just now"));
    assert_fits_without_complaints(&browser, DESKTOP);

    demo.stop();
    browser.await_text("#notice", "The connection is lost");
}

#[test]
fn a_shopper_searches_sorts_and_pages_on_a_phone() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "", PHONE);
    enter(&browser, "#search", "copper kettle");
    click(&browser, "search button");
    browser.await_text("h1", "copper kettle");
    click(&browser, "#orders [href*='price.desc']");
    // Each page has two streams, so these would use up the browser's six connections if any stayed open.
    for page in 0..4 {
        let expected = demo.sql(&format!(
            "SELECT name FROM products WHERE name LIKE '%copper kettle' \
             ORDER BY price DESC, id LIMIT 12 OFFSET {page} * 12"
        ));
        eventually(&format!("the page shows {expected}"), || names(&browser) == expected);
        if page < 3 {
            click(&browser, "#pages a:last-child");
        }
    }
    assert_eq!(browser.text("#pages"), "← PreviousPage 4");
    assert_fits_without_complaints(&browser, PHONE);

    browser.visit(&format!("{}?product=1000000", demo.shop()));
    browser.await_text("h1", "No such product");
    browser.visit(&format!("{}?category=lamps", demo.shop()));
    browser.await_text("#notice", "This page cannot be shown. Levee says:");
}

#[test]
fn a_review_that_holds_html_is_shown_as_text_and_a_fault_at_its_input() {
    let demo = Demo::start(&[]);
    let browser = open(&demo, "?product=42", PHONE);
    demo.sql("UPDATE products SET stock = 2 WHERE id = 42");
    browser.await_text(".stock", "Only 2 left");

    click(&browser, "#sign-in");
    let name = demo.sql("SELECT name FROM users WHERE id = 7");
    browser.await_text("#user", &name);
    let html = format!("<img src=x onerror=alert(1)><b>{}</b>", "wide".repeat(40));
    enter(&browser, "#stars", "4");
    enter(&browser, "#body", &html);
    click(&browser, "#review-form [type=submit]");
    browser.await_text("#reviews .body", &html);
    browser.await_text("#outcome", "Thank you");
    assert!(browser.text("#reviews .author").starts_with(&name));
    assert_eq!(browser.text("#reviews .stars"), "★★★★☆");
    assert_eq!(browser.evaluate("document.querySelectorAll('#reviews :is(img, b)').length"), 0);
    assert_fits_without_complaints(&browser, PHONE);

    enter(&browser, "#body", "I gave no rating.");
    click(&browser, "#review-form [type=submit]");
    browser.await_text("#outcome", "not posted");
    assert_eq!(browser.text("#stars-error"), "Rating is required.");
    assert_eq!(browser.text("#body-error"), "");
    assert_eq!(browser.evaluate("document.querySelector('[aria-invalid=true]:focus').id"), "stars");
}
