export const refreshSeconds = 30;

export function create() {
  return { load() {}, draw() {} };
}
