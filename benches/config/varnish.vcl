vcl 4.1;

backend origin {
    .host = "127.0.0.1";
    .port = "@origin_port@";
}

# The TTL comes from the origin's Cache-Control. Grace would serve a row for ten seconds past it.
sub vcl_backend_response {
    set beresp.grace = 0s;
}

# Headers that nobody here reads are not worth sending.
sub vcl_deliver {
    unset resp.http.Via;
    unset resp.http.X-Varnish;
}
