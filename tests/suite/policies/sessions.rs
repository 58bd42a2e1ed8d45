//! A connection keeps nothing of one user for the next, nor for a pooler's other clients.

use super::*;
use crate::postgres::poolers::PgBouncer;

/// Each user gets a list of their own, again and again on the same few connections.
fn assert_users_are_told_apart(levee: &Levee) {
    for limit in 10..25 {
        let path = format!("/todos?select=id&limit={limit}");
        assert_eq!(seen(levee, by(1, &path)), [1, 2]);
        assert_eq!(seen(levee, Request::get(&path)), [4]);
        assert_eq!(seen(levee, by(22, &path)), [3, 4]);
    }
}

#[test]
fn a_helper_that_keeps_a_setting_or_is_wrongly_immutable_carries_no_user_over() {
    for helper in [
        "CREATE FUNCTION auth.me() RETURNS uuid LANGUAGE sql AS $$
             SELECT coalesce(nullif(current_setting('app.me', true), ''), set_config('app.me', auth.uid()::text, false))::uuid
         $$",
        "CREATE FUNCTION auth.me() RETURNS uuid IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN auth.uid(); END'",
    ] {
        let world = application(World::new());
        world.sql(&format!(
            "{helper};
             CREATE OR REPLACE FUNCTION auth.is_member(of_team int) RETURNS bool LANGUAGE plpgsql SECURITY DEFINER AS $$
                 BEGIN RETURN EXISTS (SELECT FROM public.members WHERE team = of_team AND person = auth.me()); END
             $$"
        ));
        assert_users_are_told_apart(&Levee::start(config(&world)));
    }
}

#[test]
fn a_function_that_resets_the_role_gains_nothing_and_cannot_write() {
    let world = application(World::new());
    world.sql(
        "CREATE FUNCTION escape() RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN
             PERFORM set_config('role', 'none', true); RETURN (SELECT count(*) FROM public.todos);
         END $$;
         CREATE FUNCTION auth.note() RETURNS bool SECURITY DEFINER LANGUAGE sql AS 'DELETE FROM public.labels RETURNING true';
         CREATE POLICY noted ON comments AS RESTRICTIVE USING (auth.note())",
    );
    let levee = Levee::start(config(&world).with("[resources.escape]\nfunction = 'escape'\nread = 'policy'"));
    levee.send(by(1, "/rpc/escape")).problem(403);
    assert!(levee.send(by(1, "/comments")).is(400).body.contains("may only read"));
}

#[test]
fn it_works_behind_a_pooler_whose_other_clients_leave_claims_behind() {
    let world = application(World::new());
    let settings = "pool_mode = transaction\nignore_startup_parameters = options,extra_float_digits";
    let pooler = PgBouncer::start(&world.postgres, 1, settings);
    let url = world.postgres.url_at(pooler.port()).replacen("//postgres:", "//authenticator:", 1);
    let in_each_session = |sql: &str| {
        let mut sessions: Vec<_> = (0..12).map(|_| Session::open_plain(&url)).collect();
        let answers: Vec<_> =
            sessions.iter_mut().map(|session| session.run(&format!("BEGIN; {sql}"))).collect();
        sessions.iter_mut().for_each(|session| drop(session.run("COMMIT")));
        answers
    };
    in_each_session("SET request.jwt.claim.sub = '00000000-0000-0000-0000-000000000021'");
    let config = config(&world).set("database.url", world.postgres.url_at(pooler.port()));
    let levee = Levee::start(config.set("policies.url", &url));
    assert_users_are_told_apart(&levee);
    assert_eq!(seen(&levee, by(2, TEAM)), [1, 2]);
    world.sql("DELETE FROM members WHERE person = auth.person(2)");
    assert_eq!(seen(&levee, by(2, TEAM)), [0; 0]);

    // Postgres keeps a function's plans when a role loses another, though they hold that one's policies.
    world.sql(
        "CREATE ROLE staff; GRANT staff TO authenticated; CREATE POLICY all_rows ON todos TO staff USING (true);
         CREATE OR REPLACE FUNCTION count_todos(of_team int) RETURNS bigint LANGUAGE plpgsql STABLE
             AS 'BEGIN RETURN (SELECT count(*) FROM todos); END'",
    );
    let counts = || {
        [1, 2, 3, 4]
            .map(|team| levee.send(by(99, &format!("/rpc/count_todos?of_team={team}")).strict()).json())
    };
    assert_eq!(counts(), [4; 4]);
    world.sql("REVOKE staff FROM authenticated");
    levee.send(Request::get("/rpc/count_todos?of_team=1").authorised().strict()).is(200);
    eventually("it has been inspected again", || {
        levee.send(Request::get("/rpc/count_todos?of_team=1").authorised()).source() == Source::Local
    });
    assert_eq!(counts(), [0; 4]);

    let left = "SELECT concat(current_user, current_setting('request.jwt.claims', true), count(*)) FROM pg_prepared_statements";
    assert_eq!(in_each_session(left), ["authenticator0"; 12]);
}
