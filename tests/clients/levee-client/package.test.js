import { deepStrictEqual as equal } from "node:assert";
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { GATEWAY, PATIENCE_MS, ROOT } from "./stage.js";

const inProject = (path) => fileURLToPath(new URL(path, ROOT));

test("the packed client installs alone, runs, and has types that fit supabase-js", (context) => {
  const folder = mkdtempSync(join(tmpdir(), "levee-client-"));
  context.after(() => rmSync(folder, { recursive: true }));
  const options = { cwd: folder, encoding: "utf8", stdio: "pipe", timeout: 4 * PATIENCE_MS };
  const run = (program, ...parts) => execFileSync(program, parts, options);

  writeFileSync(join(folder, "package.json"), '{ "type": "module" }');
  const archive = run("npm", "pack", "--silent", inProject("clients/js")).trim();
  run("npm", "install", "--offline", "--no-audit", "--no-fund", `./${archive}`);
  equal(readdirSync(join(folder, "node_modules")).sort(), [".package-lock.json", "levee-client"]);

  // The program ends only if a stopped watch leaves no timer and no connection behind.
  const program = `
    import { createLevee } from "levee-client";
    const stop = createLevee("${GATEWAY}").watch("/products/42", ({ state, data }) => {
      if (state === "live") console.log(data.name), stop();
    });`;
  equal(run("node", "--input-type=module", "--eval", program), "product 42\n");

  symlinkSync(inProject("target/clients/node_modules/@supabase"), join(folder, "node_modules/@supabase"));
  cpSync("consumer.ts", join(folder, "consumer.ts"));
  const tsc = ["--yes", "--prefer-offline", "--package", "typescript@7.1.2", "tsc"];
  equal(run("npx", ...tsc, "--strict", "--noEmit", "--skipLibCheck", "--module", "nodenext", "consumer.ts"), "");
});
