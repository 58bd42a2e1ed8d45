// This compiles only if the installed package has its types, and they fit those of supabase-js.

import { PostgrestClient } from "@supabase/postgrest-js";
import { createClient } from "@supabase/supabase-js";
import { createLevee, type State } from "levee-client";

type Todo = { id: number; title: string };
type Todos = { Row: Todo; Insert: Todo; Update: Todo; Relationships: [] };
type None = Record<never, never>;
type Database = { public: { Tables: { todos: Todos }; Views: None; Functions: None } };

const levee = createLevee("https://cache.example", { token: async () => "token" });
const supabase = createClient<Database>("https://app.example", "key", { global: { fetch: levee.fetch } });
new PostgrestClient("https://app.example", { fetch: levee.fetch });

const stop: () => void = levee.watch(supabase.from("todos").select("title"), ({ data, state }) => {
  state satisfies State;
  data?.[0].title satisfies string | undefined;
  // @ts-expect-error The query does not select this column.
  data?.[0].id;
});
stop();
levee.watch(supabase.from("todos").select().single(), ({ data }) => data?.id satisfies number | undefined);
levee.watch<Todo | null>("/todos/1", ({ data, state }) => state === "live" && (data satisfies Todo | null));
// @ts-expect-error A table is not yet a query.
levee.watch(supabase.from("todos"), () => {});
