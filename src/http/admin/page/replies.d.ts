// What /status and /figures answer.

export interface Dependency {
  up: boolean;
  problem: string | null;
}

export interface Clients {
  cached_reads: string;
  other_reads: string;
  writes: string | null;
  queued_writes: string | null;
  streams: string | null;
}

export interface Resource {
  served: boolean;
  cached: boolean;
  captured: boolean;
  breaker_open: boolean;
  embeds: string[];
  has_fallback: boolean;
  queued_writes: number;
  clients: Clients;
  problem: string | null;
}

export interface Cause {
  is_miss: boolean;
  count: number;
  detail: string;
}

export interface Shape {
  resource: string;
  shape: string;
  misses: number;
  postgres_seconds: number;
  causes: Cause[];
}

export interface Status {
  version: string;
  config_hash: string;
  ready: boolean;
  clients: Clients;
  feed: Dependency & { lag_seconds: number; max_lag_seconds: number; log_bytes: number; log_full: boolean };
  postgres: Dependency;
  redis: Dependency | null;
  local: { entries: number; bytes: number; max_bytes: number };
  upkeep: { problem: string | null };
  reload: { problem: string | null };
  resources: Record<string, Resource>;
  replicas?: { name: string; is_used: boolean; reason: string | null; loads: number }[];
  shapes: Shape[];
  hot_keys: { resource: string; id?: string; shape?: string; recent_reads: number }[];
}

export type Counts = Record<string, Record<string, number> | undefined>;

export interface Period {
  seconds: number;
  median_seconds: number | null;
  p99_seconds: number | null;
  counts: Counts;
}

export interface Step extends Period {
  seconds_ago: number;
  lag_seconds: number;
}

export interface ResourceFigures {
  hit_rate: number | null;
  saved_seconds: number | null;
  streams: number;
  counts: Counts;
}

export interface Figures {
  minute: Period;
  steps: Step[];
  resources: Record<string, ResourceFigures | undefined>;
}
