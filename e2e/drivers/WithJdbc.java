import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;

/** A client on JDBC. See schema.sql. */
final class WithJdbc {
    public static void main(String[] arguments) throws SQLException, InterruptedException {
        URI uri = URI.create(arguments[0].replace("application_name", "ApplicationName"));
        String url = "jdbc:" + uri.toString().replace(uri.getRawUserInfo() + "@", "");
        String[] login = uri.getUserInfo().split(":", 2);
        try (Connection db = DriverManager.getConnection(url, login[0], login[1]);
                Statement plain = db.createStatement();
                // The driver gives it a name on the server at its fifth use.
                PreparedStatement insert = db.prepareStatement("INSERT INTO writes (n) VALUES (?)")) {
            plain.execute("SET app.client = 'jdbc'; SET work_mem = '7MB'");
            plain.execute("PREPARE more AS SELECT NOT EXISTS (SELECT FROM stop)");
            int n = 0;
            while (more(plain)) {
                insert.setInt(1, ++n);
                insert.executeUpdate();
                db.setAutoCommit(false);
                for (int i = 0; i < 2; i++) {
                    insert.setInt(1, ++n);
                    insert.addBatch();
                }
                insert.executeBatch();
                db.commit();
                db.setAutoCommit(true);
                Thread.sleep(5);
            }
            System.out.println(n);
        }
    }

    private static boolean more(Statement plain) throws SQLException {
        try (ResultSet rows = plain.executeQuery("EXECUTE more")) {
            return rows.next() && rows.getBoolean(1);
        }
    }
}
