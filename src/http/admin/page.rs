//! The status page. Its files are in the binary, and it draws what `/status` and `/figures` say.

use axum::Router;

use crate::http::file::{self, SCRIPT};

/// The page shows keys, which others choose. Trusted Types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

const FILES: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/page/banner.js", SCRIPT, include_str!("page/banner.js")),
    ("/page/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/page/format.js", SCRIPT, include_str!("page/format.js")),
    ("/page/main.js", SCRIPT, include_str!("page/main.js")),
    ("/page/shapes.js", SCRIPT, include_str!("page/shapes.js")),
    ("/page/tables.js", SCRIPT, include_str!("page/tables.js")),
    ("/page/traffic.js", SCRIPT, include_str!("page/traffic.js")),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, content_type, body)| {
        router.route(path, file::serve(content_type, POLICY, body.into()))
    })
}
