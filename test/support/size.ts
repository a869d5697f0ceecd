/** How much a costly test does. ZEA_TEST_LONG=1 gives each its full size. */
export function sized(quick: number, long: number): number {
  return process.env.ZEA_TEST_LONG ? long : quick;
}
