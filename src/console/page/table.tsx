/** A table whose order and page are in the address. */
import type { ComponentChildren, JSX } from "preact";
import { useMemo } from "preact/hooks";
import type { Query } from "./route.ts";

const PAGE_SIZE = 25;
export const collator = new Intl.Collator(undefined, { numeric: true });

export type Column<T> = {
  title: string;
  cell(row: T): ComponentChildren;
  /** Without it, the table cannot be sorted by this column. */
  order?(row: T): string | number;
  right?: boolean;
};

type Props<T> = {
  label: string;
  columns: Column<T>[];
  rows: T[];
  /** Applied after sorting, so that typing a search sorts nothing. */
  keep?(row: T): boolean;
  keyOf(row: T): string;
  /** `sort` is a column's title, after a `-` for the reverse. */
  query: Query;
  onChange(change: Query): void;
  empty: ComponentChildren;
};

function sortedBy<T>(rows: T[], order: Column<T>["order"], sign: number): T[] {
  if (!order) return rows;
  return rows
    .map((row) => ({ row, key: order(row) }))
    .sort(({ key: a }, { key: b }) => sign * (typeof a === "string" ? collator.compare(a, String(b)) : a - Number(b)))
    .map(({ row }) => row);
}

export function Table<T>({ label, columns, rows, keep, keyOf, query, onChange, empty }: Props<T>): JSX.Element {
  const { sort = "" } = query;
  const [by, sign] = [sort.replace(/^-/, ""), sort.startsWith("-") ? -1 : 1];
  const sorted = useMemo(() => sortedBy(rows, columns.find(({ title }) => title === by)?.order, sign), [rows, sort]);
  const kept = keep ? sorted.filter(keep) : sorted;
  if (kept.length === 0) return <>{empty}</>;

  const pages = Math.ceil(kept.length / PAGE_SIZE);
  const page = Math.min(Math.max(Math.floor(Number(query.page)) || 1, 1), pages);
  const shown = kept.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  const head = ({ title, order, right }: Column<T>): JSX.Element => (
    <th
      key={title}
      scope="col"
      class={right ? "right" : undefined}
      aria-sort={title === by ? (sign > 0 ? "ascending" : "descending") : undefined}
    >
      {order ? (
        <button type="button" onClick={() => onChange({ sort: sort === title ? `-${title}` : title, page: undefined })}>
          {title}
        </button>
      ) : (
        title
      )}
    </th>
  );
  const turn = (text: string, to: number): JSX.Element => (
    <button type="button" disabled={to < 1 || to > pages} onClick={() => onChange({ page: String(to) })}>
      {text}
    </button>
  );
  return (
    <div class="table">
      <table aria-label={label}>
        <thead>
          <tr>{columns.map(head)}</tr>
        </thead>
        <tbody>
          {shown.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map(({ title, cell, right }) => (
                <td key={title} data-title={title} class={right ? "right" : undefined}>
                  <div>{cell(row)}</div>
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      <footer>
        <span role="status">
          {pages > 1 && `${(page - 1) * PAGE_SIZE + 1}–${(page - 1) * PAGE_SIZE + shown.length} of `}
          {kept.length.toLocaleString("en")} {kept.length === rows.length ? "in all" : "found"}
        </span>
        {pages > 1 && (
          <span class="buttons">
            {turn("Previous", page - 1)}
            {turn("Next", page + 1)}
          </span>
        )}
      </footer>
    </div>
  );
}
