-- A blog with a shop, as Prisma would lay it out: quoted names, text ids, enums and implicit join tables.
CREATE TYPE "Role" AS ENUM ('READER', 'EDITOR');
CREATE TABLE "_prisma_migrations" (id varchar(36) PRIMARY KEY, checksum varchar(64) NOT NULL, finished_at timestamptz);
CREATE TABLE "User" (
    id text PRIMARY KEY, email text NOT NULL, "passwordHash" text, role "Role" NOT NULL,
    "createdAt" timestamp(3) NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE UNIQUE INDEX ON "User" (email);
CREATE INDEX ON "User" (role, "createdAt");
CREATE TABLE "Account" (
    "userId" text NOT NULL REFERENCES "User", provider text, "providerAccountId" text, refresh_token text,
    PRIMARY KEY (provider, "providerAccountId")
);
CREATE TABLE "Session" (id text PRIMARY KEY, "userId" text NOT NULL REFERENCES "User", expires timestamp(3) NOT NULL);
CREATE TABLE "VerificationToken" (identifier text NOT NULL, token text NOT NULL, expires timestamp(3) NOT NULL);
CREATE UNIQUE INDEX ON "VerificationToken" (identifier, token);
CREATE TABLE "APIKey" (id serial PRIMARY KEY, label text, "hashedSecret" text, "userId" text REFERENCES "User");
CREATE TABLE "Profile" (id serial PRIMARY KEY, links jsonb, "userId" text NOT NULL REFERENCES "User");
CREATE UNIQUE INDEX ON "Profile" ("userId");
CREATE TABLE "Post" (id serial PRIMARY KEY, title text, published boolean NOT NULL, "authorId" text REFERENCES "User");
CREATE INDEX ON "Post" (published);
CREATE INDEX ON "Post" ("authorId");
CREATE TABLE "Category" (id serial PRIMARY KEY, name text NOT NULL);
CREATE TABLE "_CategoryToPost" ("A" int NOT NULL REFERENCES "Category", "B" int NOT NULL REFERENCES "Post");
CREATE UNIQUE INDEX ON "_CategoryToPost" ("A", "B");
CREATE INDEX ON "_CategoryToPost" ("B");
CREATE TABLE "_Follows" ("A" text REFERENCES "User", "B" text REFERENCES "User", PRIMARY KEY ("A", "B"));
CREATE TABLE "Comment" (
    id bigserial PRIMARY KEY, body text, "postId" int NOT NULL REFERENCES "Post", "parentId" bigint REFERENCES "Comment"
);
CREATE TABLE "Product" (id uuid PRIMARY KEY, price decimal(65, 30) NOT NULL, weight double precision, sizes text[]);
CREATE INDEX ON "Product" (price);
CREATE INDEX ON "Product" (weight);
CREATE TABLE "Order" (id serial PRIMARY KEY, "userId" text NOT NULL REFERENCES "User");
CREATE TABLE "OrderItem" (
    "orderId" int REFERENCES "Order", "productId" uuid REFERENCES "Product", quantity int NOT NULL,
    PRIMARY KEY ("orderId", "productId")
);
CREATE TABLE "Quota" (role "Role" PRIMARY KEY, posts int NOT NULL);
CREATE TABLE "Docs" (id serial PRIMARY KEY, body text);
CREATE TABLE "Blob" (sha bytea PRIMARY KEY, size int NOT NULL);

INSERT INTO "_prisma_migrations" VALUES ('m1', 'c', now());
INSERT INTO "User" VALUES ('u1', 'ada@example.com', 'hunter2', 'EDITOR'), ('u2', 'bo@example.com', NULL, 'READER');
INSERT INTO "Account" VALUES ('u1', 'mail', 'a/1', 'hunter2');
INSERT INTO "Session" VALUES ('hunter2', 'u1', now());
INSERT INTO "VerificationToken" VALUES ('ada@example.com', 'hunter2', now());
INSERT INTO "APIKey" VALUES (1, 'laptop', 'hunter2', 'u1');
INSERT INTO "Profile" VALUES (1, '[]', 'u1');
INSERT INTO "Post" SELECT n, 'post ' || n, n % 2 = 0, 'u1' FROM generate_series(1, 20) n;
INSERT INTO "Category" VALUES (1, 'news');
INSERT INTO "_CategoryToPost" VALUES (1, 1), (1, 2);
INSERT INTO "_Follows" VALUES ('u2', 'u1');
INSERT INTO "Comment" VALUES (1, 'first', 1, NULL), (2, 'second', 1, 1);
INSERT INTO "Product" VALUES (md5('p')::uuid, 9.5, 0.25, '{S,M}');
INSERT INTO "Order" VALUES (1, 'u1');
INSERT INTO "OrderItem" VALUES (1, md5('p')::uuid, 3);
INSERT INTO "Quota" VALUES ('READER', 0);
INSERT INTO "Docs" VALUES (1, 'read me');
